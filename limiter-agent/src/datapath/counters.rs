//! What every generation has counted.

use limiter_common::heavy::HeavyTable;
use std::sync::{Arc, atomic::Ordering::SeqCst};

use anyhow::Result;
use bytemuck::Zeroable;
use limiter_common::{counters::Failure, heavy::Sketch};
use parking_lot::{Mutex, MutexGuard};

use super::{
    generation::Generation,
    heaviest::{Heaviest, Tallies},
    stats::Stats,
    store::Store,
};

/// Locked only briefly, so that a slow reload holds up no scrape.
struct State {
    current: Arc<Generation>,
    /// The one before, while packets may still be in it.
    draining: Option<Arc<Generation>>,
    /// What earlier generations and the sweeper counted.
    retired: Stats,
    /// By [`HeavyTable`].
    tallies: [Tallies; HeavyTable::ALL.len()],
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
        stats.keys = self.store.len();
        Ok(stats)
    }

    pub fn heaviest(&self, table: HeavyTable) -> Result<Heaviest> {
        let (generation, draining, mut tallies) = {
            let state = self.state();
            (state.current.clone(), state.draining.clone(), state.tallies[table as usize].clone())
        };
        for counted in draining.iter().chain([&generation]) {
            tallies = tallies.plus(table, counted, &generation)?;
        }
        Ok(Heaviest { generation, keys: tallies.0 })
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
        for (tallies, table) in state.tallies.iter_mut().zip(HeavyTable::ALL) {
            *tallies = tallies.plus(table, ended, current)?;
        }
        Ok(())
    }

    /// `evicted` keys still owed something, and `overflowed` drained keys found nobody to evict.
    pub(super) fn add_losses(&self, evicted: u64, overflowed: u64) {
        let retired = &mut self.state().retired;
        retired.totals.failures[Failure::TableFull as usize] += evicted;
        retired.refused_overflow += overflowed;
    }
}
