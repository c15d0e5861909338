//! The maps that outlive a policy, and the program that changes them.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, OnceLock, atomic::AtomicU64},
};

use anyhow::{Context, Result};
use limiter_common::{
    bans::{Entry, Prefix},
    fleet::NOTE_RING_BYTES,
    mark::WAYS,
    order::{MAX_ORDERS, Order, Target},
    simulation::Simulation,
    state::{Bucket, Budget, Key},
};

use super::{
    DelayLine, Diagnostics, Options,
    ledger::Notes,
    object::Object,
    pin::Legacy,
    sys::{self, Mapped, Table},
};

const SHARED: [&str; 9] = [
    "ALLOWANCES",
    "BANS",
    "BAN_FILTER",
    "BUCKETS",
    "BUDGETS",
    "MARKS",
    ".data.signals",
    "SIMULATION",
    "AYA_LOGS",
];

/// The free entries that an LRU map hands a CPU at a time, evicting if it must.
const LRU_BATCH: u32 = 128;

pub struct Tables {
    pub buckets: Table<Key, Bucket>,
    pub budgets: Table<u32, Budget>,
    pub simulation: Mapped,
    pub allowances: Table<Prefix, Entry>,
    pub bans: Table<Prefix, Entry>,
    pub ban_filter: Table<u32, u64>,
    pub mark_lines: u32,
    /// Made when a rule first needs it.
    pub delay_line: OnceLock<Arc<DelayLine>>,
    shared: Vec<(&'static str, OwnedFd)>,
    orders: OwnedFd,
    pub notes: Option<Notes>,
    /// Made by the first generation that counts requests.
    pub flows: OnceLock<OwnedFd>,
    /// An earlier agent's buckets, if their table had another size.
    former: Mutex<Option<Table<Key, Bucket>>>,
}

impl Tables {
    pub fn create(
        &Options { max_keys, fleet, .. }: &Options,
        legacy: Option<&Legacy>,
    ) -> Result<(Self, Diagnostics)> {
        // With these spares, nothing is evicted before `max_keys` keys are in.
        let spares = LRU_BATCH * (super::cpu_count()? + 1);
        // Half full at most, so that few lines overflow.
        let mark_lines = (2 * max_keys).div_ceil(WAYS as u32);
        let capacity = max_keys + spares;
        let (kept, former) = match legacy.map(|legacy| &legacy.buckets) {
            Some(buckets) if buckets.capacity() == capacity => (Some(buckets), None),
            former => (None, former),
        };
        let mut sizes =
            vec![("BUCKETS", if kept.is_some() { 1 } else { capacity }), ("MARKS", mark_lines)];
        sizes.extend(fleet.then_some(("NOTES", NOTE_RING_BYTES)));
        let mut object = Object::load(&sizes, &[]).with_context(|| {
            format!("cannot make room for {max_keys} keys; try a lower max_keys")
        })?;
        kept.map_or(Ok(()), |buckets| object.share("BUCKETS", buckets.as_fd()))?;
        legacy.map_or(Ok(()), |legacy| object.share("BUDGETS", legacy.budgets.as_fd()))?;
        let former =
            former.map(|former| Table::new(former.as_fd().try_clone_to_owned()?)).transpose()?;
        let shared = SHARED.map(|name| Ok((name, object.map(name)?.try_clone_to_owned()?)));
        let tables = Self {
            buckets: object.table("BUCKETS")?,
            budgets: object.table("BUDGETS")?,
            simulation: Mapped::new(object.map("SIMULATION")?, size_of::<Simulation>())?,
            allowances: object.table("ALLOWANCES")?,
            bans: object.table("BANS")?,
            ban_filter: object.table("BAN_FILTER")?,
            mark_lines,
            delay_line: OnceLock::new(),
            flows: OnceLock::new(),
            former: former.into(),
            shared: shared.into_iter().collect::<Result<_>>()?,
            orders: object.program("limiter_orders")?,
            notes: fleet.then(|| Notes::new(&mut object)).transpose()?,
        };
        Ok((tables, object.take_logger()?))
    }

    pub fn simulated_clock(&self) -> &AtomicU64 {
        &self.simulation.words()[std::mem::offset_of!(Simulation, now) / size_of::<u64>()]
    }

    pub fn is_migrating(&self) -> bool {
        self.former.lock().unwrap().is_some()
    }

    pub fn end_migration(&self) -> Option<Table<Key, Bucket>> {
        self.former.lock().unwrap().take()
    }

    pub fn share_with(&self, object: &Object) -> Result<()> {
        self.former
            .lock()
            .unwrap()
            .iter()
            .try_for_each(|former| object.share("FORMER", former.as_fd()))?;
        self.delay_line.get().map_or(Ok(()), |line| line.share_with(object))?;
        self.flows.get().map_or(Ok(()), |flows| object.share("FLOWS", flows.as_fd()))?;
        self.notes.as_ref().map_or(Ok(()), |notes| notes.share_with(object))?;
        self.shared.iter().try_for_each(|(name, map)| object.share(name, map.as_fd()))
    }

    pub fn bucket(&self, target: Target) -> std::io::Result<Option<Bucket>> {
        match target.budget {
            Target::KEYED => self.buckets.get(&target.key),
            index => Ok(self.budgets.get(&(index as u32))?.map(|budget| budget.bucket)),
        }
    }

    pub fn carry_out(&self, orders: &[Order]) -> std::io::Result<()> {
        for batch in orders.chunks(MAX_ORDERS) {
            sys::test_run(self.orders.as_fd(), &mut bytemuck::cast_slice(batch).to_vec())?;
        }
        Ok(())
    }
}
