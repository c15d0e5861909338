//! The maps that outlive a policy, and the program that changes them.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use limiter_common::{
    bans::{Entry, Prefix},
    mark::WAYS,
    order::{MAX_ORDERS, Order, Target},
    simulation::Simulation,
    state::{Bucket, Budget, Key},
};

use super::{
    Diagnostics,
    object::Object,
    sys::{self, Table},
};

const SHARED: [&str; 9] = [
    "ALLOWANCES",
    "BANS",
    "BAN_FILTER",
    "BUCKETS",
    "BUDGETS",
    "MARKS",
    "SIGNALS",
    "SIMULATION",
    "AYA_LOGS",
];

/// The free entries that an LRU map hands a CPU at a time, evicting if it must.
const LRU_BATCH: u32 = 128;

pub struct Tables {
    pub buckets: Table<Key, Bucket>,
    pub budgets: Table<u32, Budget>,
    pub simulation: Table<u32, Simulation>,
    pub allowances: Table<Prefix, Entry>,
    pub bans: Table<Prefix, Entry>,
    pub ban_filter: Table<u32, u64>,
    pub mark_lines: u32,
    shared: Vec<(&'static str, OwnedFd)>,
    orders: OwnedFd,
}

impl Tables {
    pub fn create(max_keys: u32) -> Result<(Self, Diagnostics)> {
        // With these spares, nothing is evicted before `max_keys` keys are in.
        let spares = LRU_BATCH * (super::cpu_count()? + 1);
        // Half full at most, so that few lines overflow.
        let mark_lines = (2 * max_keys).div_ceil(WAYS as u32);
        let mut object =
            Object::load(&[("BUCKETS", max_keys + spares), ("MARKS", mark_lines)], &[])
                .with_context(|| {
                    format!("cannot make room for {max_keys} keys; try a lower max_keys")
                })?;
        let shared = SHARED.map(|name| Ok((name, object.map(name)?.try_clone_to_owned()?)));
        let tables = Self {
            buckets: object.table("BUCKETS")?,
            budgets: object.table("BUDGETS")?,
            simulation: object.table("SIMULATION")?,
            allowances: object.table("ALLOWANCES")?,
            bans: object.table("BANS")?,
            ban_filter: object.table("BAN_FILTER")?,
            mark_lines,
            shared: shared.into_iter().collect::<Result<_>>()?,
            orders: object.program("limiter_orders")?,
        };
        Ok((tables, object.take_logger()?))
    }

    pub fn share_with(&self, object: &Object) -> Result<()> {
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
