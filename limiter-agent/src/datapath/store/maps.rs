//! The maps that hold buckets, and the program through which the agent changes them.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result};
use limiter_common::{
    command::{Command, MAX_COMMANDS, Operation, Target},
    hash::Seeds,
    settings::Settings,
    state::{Bucket, Budget, Key, Occupancy, PROBATION_WAYS, REPLY_BUDGET},
};

use super::{
    extensions::{Extensions, KeyTable},
    networks::Networks,
    signals::Signals,
};
use crate::datapath::{
    clock::Clock,
    declared::{BUCKETS, BUDGETS, Maps, NETWORKS, OCCUPANCY, PROBATION, SIMULATION},
    object::{Object, Program},
    sys::{self, Mapped, Table},
};

/// Probation holds 5/16 as many keys as the table, in 40 bytes each. docs/performance.md has the memory for a key
/// in all the maps together.
pub fn probation_sets(max_keys: u32) -> u32 {
    const FEWEST: u32 = 16;
    (max_keys / 16 * 5).div_ceil(PROBATION_WAYS as u32).max(FEWEST)
}

/// The first hash map of the table, with what only makes sense beside it.
pub struct KeyMaps {
    pub table: KeyTable,
    pub probation: OwnedFd,
    pub occupancy: OwnedFd,
}

impl KeyMaps {
    pub fn by_name(&self) -> [(&'static str, BorrowedFd<'_>); 3] {
        [
            (BUCKETS.name, self.table.as_fd()),
            (PROBATION.name, self.probation.as_fd()),
            (OCCUPANCY.name, self.occupancy.as_fd()),
        ]
    }

    /// Those with which its keys on probation were tagged.
    pub fn seeds(&self) -> io::Result<Seeds> {
        let occupancy = OCCUPANCY.mapped(self.occupancy.as_fd())?;
        Ok(bytemuck::cast(occupancy.seeds.each_ref().map(|seed| seed.load(Relaxed))))
    }
}

pub struct Store {
    pub keys: KeyMaps,
    pub extensions: Extensions,
    pub networks: Networks,
    pub budgets: Table<u32, Budget>,
    pub occupancy: Mapped<Occupancy<AtomicU64>>,
    pub signals: Signals,
    pub clock: Clock,
    control: Program,
}

impl Store {
    pub fn new(
        object: &Object,
        settings: &Settings,
        signals: Signals,
        extensions: Extensions,
    ) -> Result<Self> {
        let occupancy = object.mapped(OCCUPANCY)?;
        let seeds: [u64; 7] = bytemuck::cast(settings.seeds);
        occupancy.seeds.iter().zip(seeds).for_each(|(word, seed)| word.store(seed, Relaxed));
        let keys = KeyMaps {
            table: object.open(BUCKETS)?,
            probation: object.map(PROBATION.name)?.try_clone_to_owned()?,
            occupancy: object.map(OCCUPANCY.name)?.try_clone_to_owned()?,
        };
        let clock = match settings.simulated {
            true => Clock::Simulated(Arc::new(object.mapped(SIMULATION)?)),
            false => Clock::Monotonic,
        };
        let control = object.link()?.get("limiter_control")?;
        let networks = Networks::new(object.map(NETWORKS.name)?, settings.seeds)?;
        Ok(Self {
            keys,
            extensions,
            networks,
            budgets: object.open(BUDGETS)?,
            occupancy,
            signals,
            clock,
            control,
        })
    }

    /// How many keys the table holds.
    pub fn len(&self) -> u64 {
        self.len_without_extensions() + self.extensions.len()
    }

    pub fn len_without_extensions(&self) -> u64 {
        self.occupancy.keys.load(Relaxed).min(self.keys.table.capacity().into())
    }

    /// How many keys it can hold before it has to grow or to evict.
    pub fn capacity(&self) -> u64 {
        u64::from(self.keys.table.capacity()) + self.extensions.capacity()
    }

    /// Shows `visit` every key of the table with its bucket, in constant memory.
    pub fn for_each<E: From<io::Error>>(
        &self,
        mut visit: impl FnMut(Key, Bucket) -> Result<(), E>,
    ) -> Result<(), E> {
        self.keys.table.for_each(&mut visit)?;
        self.extensions.tables().iter().try_for_each(|table| table.for_each(&mut visit))
    }

    /// The kernel answers each command in its place.
    pub fn run(&self, commands: &mut [Command]) -> Result<()> {
        for batch in commands.chunks_mut(MAX_COMMANDS) {
            let mut bytes = bytemuck::cast_slice(batch).to_vec();
            sys::test_run(self.control.as_fd(), &mut bytes).context("cannot reach the buckets")?;
            bytemuck::cast_slice_mut(batch).copy_from_slice(&bytes);
        }
        Ok(())
    }

    pub fn refill(&self, refills: &mut [Command]) -> Result<()> {
        self.run(refills)?;
        self.signals.invalidate_cache();
        Ok(())
    }

    /// Debt from a slower `reply_rate` would otherwise silence a faster one.
    pub fn refill_replies(&self) -> Result<()> {
        self.run(&mut [Command::new(Operation::REFILL, Target::budget(REPLY_BUDGET))])
    }

    /// Runs the commands that `choose` gives for each key of the table, in constant memory.
    pub fn run_for_each<C: IntoIterator<Item = Command>>(
        &self,
        mut choose: impl FnMut(Key, Bucket) -> C,
    ) -> Result<()> {
        self.run_for_each_in(&self.keys.table, &mut choose)?;
        self.extensions
            .tables()
            .iter()
            .try_for_each(|table| self.run_for_each_in(table, &mut choose))
    }

    pub fn run_for_each_in<C: IntoIterator<Item = Command>>(
        &self,
        table: &KeyTable,
        mut choose: impl FnMut(Key, Bucket) -> C,
    ) -> Result<()> {
        let mut commands = Vec::new();
        table.for_each(|key, bucket| {
            commands.extend(choose(key, bucket));
            if commands.len() >= MAX_COMMANDS {
                self.run(&mut commands)?;
                commands.clear();
            }
            anyhow::Ok(())
        })?;
        self.run(&mut commands)
    }
}
