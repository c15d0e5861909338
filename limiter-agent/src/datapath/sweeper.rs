//! Making room in the table of buckets. No packet evicts a key; only this does.
//!
//! Keys that are as good as new go first, the oldest first, and ahead of need. A key that still owes
//! something goes only for a drained key that is waiting on probation, the lightest first. A key that
//! is refused, drained or under a penalty never goes.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use limiter_common::{
    command::{Command, Operation, Target},
    counters::Totals,
    state::{Bucket, Key},
    time::{Moment, Span},
};

use super::{buckets::Buckets, roster::Roster};

pub const SWEEP_EVERY: Span = Span(Span::SECOND.0 / 10);

/// The table opens to strangers again once few have come for this long.
const CALM: Span = Span(10 * Span::SECOND.0);

/// Ranks below this are for keys that owe nothing, and those from here on for keys that do.
const OWING: usize = 64;
const RANKS: usize = 2 * OWING;

#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    /// Keys that were evicted while they owed something.
    pub evicted: u64,
    /// Times that a drained key found nobody to evict.
    pub overflowed: u64,
}

#[derive(Default)]
pub struct Sweeper {
    pub losses: Losses,
    unplaced: u64,
    /// When the period of watching for calm began, and the count of probationers then.
    watch: (Moment, u64),
    /// A walk before this would find no key that owes nothing.
    next_expiry: Moment,
}

/// A sixteenth of the table is kept free, if that costs nobody anything.
fn has_reserve(buckets: &Buckets) -> bool {
    buckets.capacity() - buckets.len() >= buckets.capacity().div_ceil(16)
}

pub fn is_needed(buckets: &Buckets) -> bool {
    !has_reserve(buckets) || buckets.occupancy.is_closed.load(Relaxed) != 0
}

impl Sweeper {
    pub fn sweep(
        &mut self,
        buckets: &Buckets,
        roster: &Roster,
        totals: &Totals,
        now: Moment,
    ) -> Result<()> {
        let unplaced = totals.unplaced - std::mem::replace(&mut self.unplaced, totals.unplaced);
        let demand = if buckets.len() == buckets.capacity() { unplaced } else { 0 };
        if !has_reserve(buckets) && (demand > 0 || now >= self.next_expiry) {
            self.evict(buckets, roster, demand, now)?;
        }
        buckets.occupancy.sweeps.fetch_add(1, Relaxed);
        let is_calm = totals.probationers - self.watch.1 <= buckets.capacity() / 8;
        if now >= self.watch.0 + CALM {
            if is_calm && has_reserve(buckets) {
                buckets.occupancy.is_closed.store(0, Relaxed);
            }
            self.watch = (now, totals.probationers);
        }
        Ok(())
    }

    /// Walks the table twice, to count the ranks and then to evict, so that memory stays flat.
    fn evict(
        &mut self,
        buckets: &Buckets,
        roster: &Roster,
        demand: u64,
        now: Moment,
    ) -> Result<()> {
        let (mut counts, table) = ([0; RANKS], &buckets.keys.table);
        self.next_expiry = now + CALM;
        table.for_each(|key, bucket| {
            rank(key, &bucket, roster, now).into_iter().for_each(|rank| counts[rank] += 1);
            self.next_expiry = self.next_expiry.min(bucket.expires());
            anyhow::Ok(())
        })?;
        let free = counts[..OWING].iter().sum::<u64>();
        let mut wanted = free.max(demand).min(buckets.capacity().div_ceil(8));
        let mut quotas = counts.map(|count| {
            let quota = count.min(wanted);
            wanted -= quota;
            quota
        });
        self.losses.evicted += quotas[OWING..].iter().sum::<u64>();
        if quotas == [0; RANKS] {
            self.losses.overflowed += demand;
            return Ok(());
        }
        buckets.run_for_each(table, |key, bucket| {
            let quota = &mut quotas[rank(key, &bucket, roster, now)?];
            *quota = quota.checked_sub(1)?;
            Some(Command { bucket, ..Command::new(Operation::EVICT, Target::key(key)) })
        })
    }
}

/// The lowest goes first, and `None` never.
fn rank(key: Key, bucket: &Bucket, roster: &Roster, now: Moment) -> Option<usize> {
    if bucket.expires() <= now {
        return Some(((now - bucket.expires()).0 | 1).leading_zeros() as usize);
    }
    let meter = roster.member(key.rule)?.meter;
    let was_refused =
        bucket.penalty_ends != Moment::NEVER && bucket.penalty_ends + meter.depth() > now;
    let share = meter.spent(bucket.state, now) / meter.capacity() as f64;
    // With a burst of one, every stranger is drained.
    let is_drained = meter.capacity() > 1 && (share > 0.9 || !meter.admits(bucket.state, 1, now));
    (!was_refused && !is_drained).then(|| OWING + (share.min(1.0) * (OWING - 1) as f64) as usize)
}
