//! What every generation has counted.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use anyhow::Result;
use bytemuck::Zeroable;
use limiter_common::{counters::Failure, heavy::Sketch, state::Key};
use parking_lot::{Mutex, MutexGuard};

use super::{generation::Generation, heaviest::Tallies, stats::Stats, store::Store};

/// Locked only briefly, so that a slow reload holds up no scrape.
struct State {
    current: Arc<Generation>,
    /// The one before, while packets may still be in it.
    draining: Option<Arc<Generation>>,
    /// What earlier generations and the sweeper counted.
    retired: Stats,
    tallies: Tallies,
}

#[derive(Clone)]
pub struct Counters {
    state: Arc<Mutex<State>>,
    store: Arc<Store>,
}

impl Counters {
    pub(super) fn new(current: Arc<Generation>, store: Arc<Store>) -> Self {
        let (retired, tallies) = Default::default();
        let state = State { current, draining: None, retired, tallies };
        Self { state: Arc::new(state.into()), store }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn stats(&self) -> Result<Stats> {
        let state = self.state();
        let mut stats = state.current.stats()?.plus(&state.retired);
        if let Some(draining) = &state.draining {
            stats = stats.plus(&draining.stats()?);
        }
        (stats.keys, stats.keys_max) = (self.store.len(), self.store.capacity());
        Ok(stats)
    }

    /// The keys that rules and lists have refused most, with their packets. The most refused comes first.
    pub fn heaviest(&self) -> Result<Vec<(Key, u64)>> {
        let (generation, draining, mut tallies) = {
            let state = self.state();
            (state.current.clone(), state.draining.clone(), state.tallies.clone())
        };
        for counted in draining.iter().chain([&generation]) {
            tallies = tallies.plus(counted, &generation)?;
        }
        Ok(tallies.0)
    }

    /// About how many different keys have been refused while outside the tables, since it was last asked.
    pub fn take_outsiders(&self) -> Result<u64> {
        let cpus = self.state().current.clone().per_cpu()?;
        let sketch = cpus.iter().fold(Sketch::zeroed(), |all, cpu| all.merge(&cpu.outsiders));
        Ok(sketch.estimate(self.store.signals.sketch_epoch.fetch_add(1, SeqCst)))
    }

    /// Takes over the counts of `ended`, once the last packet has left it.
    pub(super) fn retire(&self, ended: &Arc<Generation>, current: &Arc<Generation>) -> Result<()> {
        {
            let mut state = self.state();
            (state.current, state.draining) = (current.clone(), Some(ended.clone()));
        }
        self.store.clock.wait_for_programs();
        let mut state = self.state();
        state.retired = Stats::sum(&current.policy, &[]).plus(&ended.stats()?).plus(&state.retired);
        state.draining = None;
        state.tallies = state.tallies.plus(ended, current)?;
        Ok(())
    }

    /// `evicted` keys still owed something, and `overflowed` drained keys found nobody to evict.
    pub(super) fn add_losses(&self, evicted: u64, overflowed: u64) {
        let retired = &mut self.state().retired;
        retired.totals.failures[Failure::TableFull as usize] += evicted;
        retired.refused_overflow += overflowed;
    }
}
