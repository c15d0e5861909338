//! What a reload does to the buckets that the old rules leave behind.

use std::io;

use limiter_common::{
    meter::{Meter, State},
    order::{Operation, Order, Target},
    state::{Bucket, Budget, Key},
    time::{Moment, Span},
};

use super::{
    roster::{Member, Roster},
    sys::Table,
    tables::Tables,
};

/// Orders are carried out in lots of this many, which keeps memory flat.
const LOT: usize = 4096;

/// Before the new rules run: a budget may have been another rule's.
pub fn clear_new_budgets(tables: &Tables, old: &Roster, new: &Roster) -> io::Result<()> {
    let fresh = new.members.iter().filter(|member| old.member(member.id).is_none());
    let budgets = fresh.flat_map(|member| [member.budget, member.budget + 1]);
    tables.budgets.set_all(budgets.map(|budget| (budget.into(), Budget::default())))
}

pub fn is_needed(old: &Roster, new: &Roster) -> bool {
    old.members.iter().any(|member| new.member(member.id) != Some(member))
}

/// After the old rules have stopped. Removes their buckets or fits them to their new limits, and
/// returns how many keys are left.
pub fn run(
    tables: &Tables,
    old: &Roster,
    new: &Roster,
    now: impl Fn() -> Moment,
) -> io::Result<u64> {
    let (mut orders, mut keys) = (Vec::new(), 0);
    // The clock is read after each bucket, or a fresh charge could look like inherited debt.
    for (old, new) in old.members.iter().filter_map(|old| Some((old, new.member(old.id)?))) {
        let budget = |index: u16| tables.budgets.get(&index.into()).map(Option::unwrap_or_default);
        let everyone = budget(new.budget)?.bucket;
        orders.extend(fit(Target::budget(new.budget), &everyone, old, new, now()));
        if let Some(meter) = &new.newcomers {
            let (target, state) =
                (Target::budget(new.budget + 1), budget(new.budget + 1)?.bucket.state);
            orders.extend(inherit(
                target,
                state,
                old.newcomers.as_ref().unwrap_or(meter),
                meter,
                now(),
            ));
        }
    }
    tables.buckets.for_each(|&key, buckets| {
        let Some(new) = new.member(key.rule) else { return tables.buckets.remove(&key) };
        keys += 1;
        if let Some(old) = old.member(key.rule) {
            orders.extend(fit(Target::key(key), &buckets[0], old, new, now()));
        }
        if orders.len() >= LOT {
            tables.carry_out(&std::mem::take(&mut orders))?;
        }
        Ok(())
    })?;
    orders.push(Order::VOID_MARKS);
    tables.carry_out(&orders)?;
    Ok(keys)
}

fn fit(
    target: Target,
    bucket: &Bucket,
    old: &Member,
    new: &Member,
    now: Moment,
) -> impl Iterator<Item = Order> + use<> {
    let latest = now + new.penalty;
    let penalty = (bucket.penalty_ends > latest)
        .then(|| Order::new(Operation::REPLACE_PENALTY, target, bucket.penalty_ends.0, latest.0));
    inherit(target, bucket.state, &old.meter, &new.meter, now).into_iter().chain(penalty)
}

fn inherit(target: Target, state: State, old: &Meter, new: &Meter, now: Moment) -> Option<Order> {
    Some(Order::new(Operation::REPLACE_STATE, target, state.0, new.inherit(old, state, now)?.0))
}

/// Copies the keys that the program has not brought over itself. Those that owe something go first,
/// in case the new table is smaller.
pub fn migrate(
    from: &Table<Key, Bucket>,
    to: &Table<Key, Bucket>,
    mut room: u32,
    roster: &Roster,
    now: Moment,
) -> io::Result<()> {
    for owing in [true, false] {
        from.for_each(|key, buckets| {
            let owes = |member: &Member| {
                member.meter.time_to_full(buckets[0].state, now) > Span::ZERO
                    || buckets[0].penalty_ends > now
            };
            if room == 0 || roster.member(key.rule).map(owes) != Some(owing) {
                return Ok(());
            }
            room -= 1;
            to.add(key, buckets[0])
        })?;
    }
    Ok(())
}
