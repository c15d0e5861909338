//! Making room in the table of buckets. The kernel does so only for a drained key, and only
//! among the keys that came last.
//!
//! Keys that are as good as new go first, the oldest first, and ahead of need. A key that still owes
//! something goes only for a drained key that is waiting on probation, the lightest first. A key that
//! is refused, drained or under a penalty never goes.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use anyhow::Result;
use limiter_common::{
    command::{Command, Operation, Target},
    counters::Totals,
    state::{Bucket, Key},
    time::{Moment, Span},
};

use super::{
    clock::Clock,
    counters::Counters,
    declared::{KEY_FILTER, Maps},
    generation::Current,
    maps::SharedMaps,
    rule_table::RuleTable,
    store::{Store, filter::Filter},
};

pub const SWEEP_EVERY: Span = Span(Span::SECOND.0 / 10);

/// The table opens to strangers again once few have come for this long.
const CALM: Span = Span(10 * Span::SECOND.0);

/// Ranks below this are for keys that owe nothing, and those from here on for keys that do.
const OWING: usize = 64;
const RANKS: usize = 2 * OWING;

pub struct Sweeper {
    store: Arc<Store>,
    filter: Filter,
    current: Current,
    counters: Counters,
    /// When it may run next.
    due: Moment,
    unplaced: u64,
    /// When the period of watching for calm began, and the count of probationers then.
    watch: (Moment, u64),
    /// A walk before this would find no key that owes nothing.
    next_expiry: Moment,
}

/// A sixteenth of the table is kept free, if that costs nobody anything.
fn has_reserve(store: &Store) -> bool {
    store.capacity().saturating_sub(store.len()) >= store.capacity().div_ceil(16)
}

impl Sweeper {
    pub(super) fn new(maps: &SharedMaps, current: Current, counters: Counters) -> Result<Self> {
        Ok(Self {
            store: maps.store.clone(),
            filter: Filter::new(
                maps.map(KEY_FILTER.name)?,
                maps.settings.max_keys,
                maps.settings.seeds,
            )?,
            current,
            counters,
            due: Moment::UNSET,
            unplaced: 0,
            watch: (Moment::UNSET, 0),
            next_expiry: Moment::UNSET,
        })
    }

    /// Makes room if the table needs any. Due every [`SWEEP_EVERY`].
    pub fn sweep(&mut self) -> Result<()> {
        let (store, started) = (self.store.clone(), Instant::now());
        let now = store.clock.now();
        if now < self.due {
            return Ok(());
        }
        if !has_reserve(&store) || store.occupancy.is_closed.load(Relaxed) != 0 {
            let (generation, totals) = (self.current.generation(), self.counters.stats()?.totals);
            self.relieve(&store, &generation.table, &totals, now)?;
        }
        if self.filter.is_stale(&store.signals) {
            self.filter.rebuild(&store)?;
        }
        self.due = now
            + match store.clock {
                // A flood must not get the agent to spend more than a tenth of a CPU here.
                Clock::Monotonic => Span::saturating_from(10 * started.elapsed()),
                Clock::Simulated(_) => SWEEP_EVERY,
            };
        Ok(())
    }

    fn relieve(
        &mut self,
        store: &Store,
        rules: &RuleTable,
        totals: &Totals,
        now: Moment,
    ) -> Result<()> {
        let unplaced = totals.unplaced - std::mem::replace(&mut self.unplaced, totals.unplaced);
        let demand = if store.len() >= store.capacity() { unplaced } else { 0 };
        if !has_reserve(store) && (demand > 0 || now >= self.next_expiry) {
            self.evict(store, rules, demand, now)?;
        }
        store.occupancy.sweeps.fetch_add(1, Relaxed);
        let is_calm = totals.probationers - self.watch.1 <= store.capacity() / 8;
        if now >= self.watch.0 + CALM {
            if is_calm && has_reserve(store) {
                store.occupancy.is_closed.store(0, Relaxed);
            }
            self.watch = (now, totals.probationers);
        }
        Ok(())
    }

    /// Walks the table twice, to count the ranks and then to evict, so that memory stays flat.
    fn evict(&mut self, store: &Store, rules: &RuleTable, demand: u64, now: Moment) -> Result<()> {
        let mut counts = [0; RANKS];
        self.next_expiry = now + CALM;
        store.for_each(|key, bucket| {
            rank(key, &bucket, rules, now).into_iter().for_each(|rank| counts[rank] += 1);
            self.next_expiry = self.next_expiry.min(bucket.expires());
            anyhow::Ok(())
        })?;
        let free = counts[..OWING].iter().sum::<u64>();
        let mut wanted = free.max(demand).min(store.capacity().div_ceil(8));
        let mut quotas = counts.map(|count| {
            let quota = count.min(wanted);
            wanted -= quota;
            quota
        });
        if quotas == [0; RANKS] {
            self.counters.add_losses(0, demand);
            return Ok(());
        }
        self.counters.add_losses(quotas[OWING..].iter().sum(), 0);
        store.run_for_each(|key, bucket| {
            let quota = &mut quotas[rank(key, &bucket, rules, now)?];
            *quota = quota.checked_sub(1)?;
            Some(Command { bucket, ..Command::new(Operation::EVICT, Target::key(key)) })
        })
    }
}

/// The lowest goes first, and `None` never.
fn rank(key: Key, bucket: &Bucket, rules: &RuleTable, now: Moment) -> Option<usize> {
    if bucket.expires() <= now {
        return Some(((now - bucket.expires()).0 | 1).leading_zeros() as usize);
    }
    let meter = rules.entry(key.rule)?.meter;
    let was_refused =
        bucket.refusal_ends != Moment::UNSET && bucket.refusal_ends + meter.depth() > now;
    let share = meter.spent(bucket.state, now) / meter.capacity() as f64;
    // With a burst of one, every stranger is drained.
    let is_drained = meter.capacity() > 1 && (share > 0.9 || !meter.admits(bucket.state, 1, now));
    (!was_refused && !is_drained).then(|| OWING + (share.min(1.0) * (OWING - 1) as f64) as usize)
}
