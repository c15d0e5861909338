//! What a reload does to the buckets that the old rules leave behind.

use std::io;

use anyhow::Result;
use limiter_common::{
    command::{Command, Operation, Target},
    meter::{Meter, State},
    state::{Bucket, Budget, Key},
    time::Moment,
};

use super::maps::Store;
use crate::datapath::{
    rule_table::{RuleEntry, RuleTable},
    sys::Table,
};

/// Before the new rules run: a budget may have been another rule's.
pub fn clear_new_budgets(store: &Store, old: &RuleTable, new: &RuleTable) -> io::Result<()> {
    let fresh = new.entries.iter().filter(|entry| old.entry(entry.id).is_none());
    let budgets = fresh.flat_map(|entry| [entry.budget, entry.budget + 1]);
    store.budgets.set_all(budgets.map(|budget| (budget.into(), Budget::default())))
}

/// After the old rules have stopped. Removes their buckets, or fits them to their new limits.
pub fn run(store: &Store, old: &RuleTable, new: &RuleTable) -> Result<()> {
    let now = || store.clock.now();
    let mut commands = Vec::new();
    // The clock is read after each bucket, or a fresh charge could look like inherited debt.
    for (old, new) in old.entries.iter().filter_map(|old| Some((old, new.entry(old.id)?))) {
        let read = |index| {
            let mut read = [Command::new(Operation::READ, Target::budget(index))];
            store.run(&mut read).map(|()| read[0].bucket)
        };
        let Some(meter) = &new.new_keys else {
            let everyone = read(new.budget)?;
            commands.extend(fit(Target::budget(new.budget), everyone, old, new, now()));
            continue;
        };
        // One is for the new keys of QUIC.
        for index in [new.budget, new.budget + 1] {
            let (state, old) = (read(index)?.state, old.new_keys.as_ref().unwrap_or(meter));
            commands.extend(inherit(Target::budget(index), state, old, meter, now()));
        }
    }
    store.run(&mut commands)?;
    store.run_for_each(|key, bucket| {
        let target = Target::key(key);
        match (old.entry(key.rule), new.entry(key.rule)) {
            (_, None) => vec![Command { bucket, ..Command::new(Operation::EVICT, target) }],
            (Some(old), Some(new)) => fit(target, bucket, old, new, now()).collect(),
            (None, Some(_)) => Vec::new(),
        }
    })?;
    store.signals.invalidate_cache();
    Ok(())
}

fn fit(
    target: Target,
    bucket: Bucket,
    old: &RuleEntry,
    new: &RuleEntry,
    now: Moment,
) -> impl Iterator<Item = Command> + use<> {
    let refusal_ends = now + new.penalty;
    let penalty = (bucket.refusal_ends > refusal_ends).then(|| Command {
        expected: bucket.refusal_ends.0,
        bucket: Bucket { refusal_ends, ..bucket },
        ..Command::new(Operation::REPLACE_PENALTY, target)
    });
    inherit(target, bucket.state, &old.meter, &new.meter, now).into_iter().chain(penalty)
}

fn inherit(target: Target, state: State, old: &Meter, new: &Meter, now: Moment) -> Option<Command> {
    let bucket = Bucket { state: new.inherit(old, state, now)?, ..Bucket::default() };
    Some(Command { expected: state.0, bucket, ..Command::new(Operation::REPLACE_STATE, target) })
}

/// Copies the keys that the program has not brought over itself. Those that owe nothing are left out,
/// and those that are refused go first, in case the new table is smaller.
pub fn migrate(
    from: &Table<Key, Bucket>,
    to: &Store,
    old: &RuleTable,
    new: &RuleTable,
) -> Result<()> {
    to.clock.wait_for_programs();
    let now = to.clock.now();
    for wants_refused in [true, false] {
        to.run_for_each_in(from, |key, bucket| {
            let (meter, entry) = (old.entry(key.rule)?.meter, new.entry(key.rule)?);
            let is_refused = bucket.refusal_ends > now || !meter.admits(bucket.state, 1, now);
            (bucket.expires() > now && is_refused == wants_refused)
                .then(|| Command { bucket, ..entry.command(Operation::ADD, Target::key(key)) })
        })?;
    }
    Ok(())
}
