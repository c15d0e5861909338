//! Growing the table of buckets under `max_keys = "auto"`, and giving the memory back afterwards.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use anyhow::{Context, Result};
use limiter_common::{
    command::{Command, Operation, Target},
    counters::Failure,
    state::EXTENSIONS,
    time::{Moment, Span},
};

use super::{
    counters::Counters,
    pin,
    store::{Store, extensions},
};

pub const RESIZE_EVERY: Span = Span(Span::SECOND.0 / 10);
const TIDY_EVERY: Span = Span::seconds(10);

/// An extension takes 16 bytes at once for each key that it could hold. So the first makes the table only this
/// many times larger, even on a host with room for more.
const FIRST_GROWTH: u32 = 16;

pub struct Resizer {
    store: Arc<Store>,
    counters: Counters,
    /// The size to which the table may grow.
    most_keys: u32,
    pin: Option<PathBuf>,
    /// When it may look next, and when it may next walk a table that has grown.
    due: Moment,
    tidy_due: Moment,
    /// At the last look: how many keys the table held, and how often one had been forgotten or found no room.
    keys: u64,
    losses: u64,
}

impl Resizer {
    pub(super) fn new(
        store: Arc<Store>,
        counters: Counters,
        most_keys: u32,
        pin: Option<PathBuf>,
    ) -> Self {
        let (due, tidy_due, keys) = (Moment::UNSET, Moment::UNSET, store.len());
        Self { store, counters, most_keys, pin, due, tidy_due, keys, losses: 0 }
    }

    /// Due every [`RESIZE_EVERY`]. Returns the table's new size, if it has changed.
    pub fn resize(&mut self) -> Result<Option<u64>> {
        let now = self.store.clock.now();
        if now < self.due {
            return Ok(None);
        } else if self.due == Moment::UNSET {
            // Not before, since a start that fails must leave the extensions in a pin as they are.
            self.store.extensions.set_room(self.most_keys - self.store.keys.table.capacity());
        }
        self.due = now + Span(RESIZE_EVERY.0 / 2);
        let has_changed = if self.next_extension() > 0 && self.would_forget(now)? {
            self.grow()?;
            true
        } else {
            now >= self.tidy_due && self.tidy(now)?
        };
        if has_changed {
            self.update_pin()?;
        }
        Ok(has_changed.then(|| self.store.capacity()))
    }

    /// How many keys the next extension would hold. Zero if there can be none.
    fn next_extension(&self) -> u32 {
        let (first, tables) = (self.store.keys.table.capacity(), self.store.extensions.tables());
        let size = match tables.len() {
            0 => self.most_keys.min(first.saturating_mul(FIRST_GROWTH)),
            EXTENSIONS.. => 0,
            _ => self.most_keys,
        };
        size.saturating_sub(first + tables.iter().map(|table| table.capacity()).sum::<u32>())
    }

    /// Whether the table has just forgotten a key that owed something, or is about to.
    fn would_forget(&mut self, now: Moment) -> Result<bool> {
        let store = &self.store;
        let (keys, capacity) = (store.len(), store.capacity());
        let added = keys.saturating_sub(std::mem::replace(&mut self.keys, keys));
        if store.occupancy.has_probation.load(Relaxed) != 0 {
            let stats = self.counters.stats()?;
            let losses = stats.failures(Failure::TableFull) + stats.totals.unplaced;
            let is_closed = store.occupancy.is_closed.load(Relaxed) != 0;
            if losses > std::mem::replace(&mut self.losses, losses) && is_closed {
                return Ok(true);
            }
        }
        if added == 0 || keys + 2 * added < capacity - capacity / 16 {
            return Ok(false);
        }
        // It will be full within two looks. The sweeper can help only if enough of its keys owe nothing.
        let extensions = store.extensions.tables();
        let sample = extensions.last().map_or(&store.keys.table, |last| last).sample()?;
        Ok(sample.iter().filter(|bucket| bucket.expires() <= now).count() < sample.len() / 8)
    }

    /// Grows until there is room for `keys`, or as far as it may.
    pub(super) fn grow_to(&mut self, keys: u64) -> Result<()> {
        while self.store.capacity() < keys && self.next_extension() > 0 {
            self.grow()?;
        }
        Ok(())
    }

    fn grow(&mut self) -> Result<()> {
        let keys = self.next_extension();
        let table = extensions::new_table(keys)
            .with_context(|| format!("cannot make room for {keys} more keys"))?;
        let reopen = || self.store.occupancy.is_closed.store(0, Relaxed);
        self.store.extensions.push(table.into(), reopen)?;
        // A CPU that had just found the table full may have closed it again.
        reopen();
        self.tidy_due = self.store.clock.now() + TIDY_EVERY;
        Ok(())
    }

    /// Evicts the keys that owe nothing from a table that has grown. True if that has freed an extension.
    fn tidy(&mut self, now: Moment) -> Result<bool> {
        let (store, started) = (&self.store, Instant::now());
        if store.extensions.tables().is_empty() {
            return Ok(false);
        }
        store.run_for_each(|key, bucket| {
            let is_as_new = bucket.expires() <= now && bucket.unsynced == 0;
            is_as_new
                .then(|| Command { bucket, ..Command::new(Operation::EVICT, Target::key(key)) })
        })?;
        // At most a twentieth of a CPU.
        self.tidy_due = now + TIDY_EVERY.max(Span::saturating_from(20 * started.elapsed()));
        Ok(store.len() < store.keys.table.capacity().div_ceil(2).into()
            && store.extensions.pop_if_empty(|| store.clock.wait_for_programs())?)
    }

    fn update_pin(&self) -> Result<()> {
        let update = |folder: &PathBuf| pin::update_extensions(folder, &self.store.extensions);
        self.pin
            .iter()
            .try_for_each(update)
            .context("the table has its new size, but the pin does not")
    }
}
