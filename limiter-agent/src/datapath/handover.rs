//! What a reload does to the buckets that the old rules leave behind.

use std::io;

use anyhow::Result;
use limiter_common::{
    command::{Command, Operation, Target},
    meter::{Meter, State},
    state::{Bucket, Budget, Key},
    time::Moment,
};

use super::{
    buckets::Buckets,
    roster::{Member, Roster},
    sys::Table,
};

/// Before the new rules run: a budget may have been another rule's.
pub fn clear_new_budgets(buckets: &Buckets, old: &Roster, new: &Roster) -> io::Result<()> {
    let fresh = new.members.iter().filter(|member| old.member(member.id).is_none());
    let budgets = fresh.flat_map(|member| [member.budget, member.budget + 1]);
    buckets.budgets.set_all(budgets.map(|budget| (budget.into(), Budget::default())))
}

pub fn is_needed(old: &Roster, new: &Roster) -> bool {
    old.members.iter().any(|member| new.member(member.id) != Some(member))
}

/// After the old rules have stopped. Removes their buckets, or fits them to their new limits.
pub fn run(buckets: &Buckets, old: &Roster, new: &Roster, now: impl Fn() -> Moment) -> Result<()> {
    let mut commands = Vec::new();
    // The clock is read after each bucket, or a fresh charge could look like inherited debt.
    for (old, new) in old.members.iter().filter_map(|old| Some((old, new.member(old.id)?))) {
        let budget = |index: u16| buckets.budgets.get(&index.into()).map(Option::unwrap_or_default);
        let everyone = budget(new.budget)?.bucket;
        commands.extend(fit(Target::budget(new.budget), everyone, old, new, now()));
        if let Some(meter) = &new.newcomers {
            let (index, old) = (new.budget + 1, old.newcomers.as_ref().unwrap_or(meter));
            let state = budget(index)?.bucket.state;
            commands.extend(inherit(Target::budget(index), state, old, meter, now()));
        }
    }
    buckets.run(&mut commands)?;
    buckets.run_for_each(&buckets.keys.table, |key, bucket| {
        let target = Target::key(key);
        match (old.member(key.rule), new.member(key.rule)) {
            (_, None) => vec![Command { bucket, ..Command::new(Operation::EVICT, target) }],
            (Some(old), Some(new)) => fit(target, bucket, old, new, now()).collect(),
            (None, Some(_)) => Vec::new(),
        }
    })
}

fn fit(
    target: Target,
    bucket: Bucket,
    old: &Member,
    new: &Member,
    now: Moment,
) -> impl Iterator<Item = Command> + use<> {
    let penalty_ends = now + new.penalty;
    let penalty = (bucket.penalty_ends > penalty_ends).then(|| Command {
        expected: bucket.penalty_ends.0,
        bucket: Bucket { penalty_ends, ..bucket },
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
    to: &Buckets,
    old: &Roster,
    new: &Roster,
    now: Moment,
) -> Result<()> {
    for wants_refused in [true, false] {
        to.run_for_each(from, |key, bucket| {
            let (meter, member) = (old.member(key.rule)?.meter, new.member(key.rule)?);
            let is_refused = bucket.penalty_ends > now || !meter.admits(bucket.state, 1, now);
            (bucket.expires() > now && is_refused == wants_refused)
                .then(|| Command { bucket, ..member.command(Operation::ADD, Target::key(key)) })
        })?;
    }
    Ok(())
}
