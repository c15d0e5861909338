//! What every generation has counted, and who is refused most.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::Result;
use limiter_common::{counters::Failure, state::Key};

use super::{encode::keys::key_label, generation::Generation, stats::Stats, store::Store};

/// How many keys' refusals are carried over a reload.
const REMEMBERED_KEYS: usize = 4096;

pub struct Refused {
    pub rule: String,
    pub key: String,
    /// At least this many packets.
    pub packets: u64,
}

/// Lower bounds on refusals, by key.
#[derive(Clone, Default)]
struct Refusals(HashMap<Key, u64>);

impl Refusals {
    /// Adds `generation`'s, and keeps the heaviest that `current` has a rule for.
    fn plus(mut self, generation: &Generation, current: &Generation) -> Result<Self> {
        for cpu in generation.per_cpu()? {
            cpu.heavy.iter().for_each(|(key, packets)| *self.0.entry(key).or_default() += packets);
        }
        self.0.retain(|key, _| current.table.entry(key.rule).is_some());
        Ok(Self(self.sorted().into_iter().take(REMEMBERED_KEYS).collect()))
    }

    fn sorted(self) -> Vec<(Key, u64)> {
        let mut keys: Vec<_> = self.0.into_iter().collect();
        keys.sort_unstable_by_key(|&(key, packets)| (!packets, key));
        keys
    }
}

/// Locked only briefly, so that a slow reload holds up no scrape.
struct State {
    current: Arc<Generation>,
    /// The one before, while packets may still be in it.
    draining: Option<Arc<Generation>>,
    /// What earlier generations and the sweeper counted.
    retired: Stats,
    refusals: Refusals,
}

#[derive(Clone)]
pub struct Counters {
    state: Arc<Mutex<State>>,
    store: Arc<Store>,
}

impl Counters {
    pub(super) fn new(current: Arc<Generation>, store: Arc<Store>) -> Self {
        let (retired, refusals) = Default::default();
        let state = State { current, draining: None, retired, refusals };
        Self { state: Arc::new(state.into()), store }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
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

    /// The heaviest first.
    pub fn most_refused(&self) -> Result<Vec<Refused>> {
        let (current, earlier) = {
            let state = self.state();
            (state.current.clone(), state.refusals.clone())
        };
        let named = |(key, packets): (Key, u64)| {
            let (rule, _) = current.rules().find(|(_, entry)| entry.id == key.rule)?;
            let key = key_label(&current.policy, rule, &key);
            Some(Refused { rule: rule.name.clone(), key, packets })
        };
        Ok(earlier.plus(&current, &current)?.sorted().into_iter().filter_map(named).collect())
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
        state.refusals = state.refusals.clone().plus(ended, current)?;
        Ok(())
    }

    /// `evicted` keys still owed something, and `overflowed` drained keys found nobody to evict.
    pub(super) fn add_losses(&self, evicted: u64, overflowed: u64) {
        let retired = &mut self.state().retired;
        retired.totals.failures[Failure::TableFull as usize] += evicted;
        retired.refused_overflow += overflowed;
    }
}
