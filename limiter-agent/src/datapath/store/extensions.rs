//! The hash maps by which the table of buckets grows. Each takes memory only for the keys that it holds.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use anyhow::{Context, Result};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_HASH;
use limiter_common::{
    maps::ALLOCATED_ON_USE,
    state::{self, Bucket, Extension, Key},
};
use parking_lot::Mutex;

use crate::datapath::{
    declared::{EXTENSIONS, GROWTH, Maps},
    object::Object,
    sys::{Mapped, Slots, Table},
};

pub type KeyTable = Table<Key, Bucket>;

/// What a pin holds of them.
pub struct ExtensionMaps {
    pub growth: OwnedFd,
    pub tables: Vec<Arc<KeyTable>>,
}

pub struct Extensions {
    slots: Slots<KeyTable>,
    growth: OwnedFd,
    counts: Mapped<[Extension<AtomicU64>; state::EXTENSIONS]>,
    tables: Mutex<Vec<Arc<KeyTable>>>,
}

pub fn new_table(keys: u32) -> Result<KeyTable> {
    Table::create(BPF_MAP_TYPE_HASH, keys, ALLOCATED_ON_USE)
}

impl Extensions {
    /// Gives `object` its maps. `inherited` are an earlier agent's.
    pub fn new(object: &mut Object, inherited: Option<&ExtensionMaps>) -> Result<Self> {
        let slots = Slots::create(state::EXTENSIONS as u32, &new_table(1)?)?;
        let tables = inherited.map(|maps| maps.tables.clone()).unwrap_or_default();
        (0..).zip(&tables).try_for_each(|(slot, table)| slots.set(slot, Some(table)))?;
        object.share(EXTENSIONS.name, slots.as_fd())?;
        inherited.iter().try_for_each(|maps| object.share(GROWTH.name, maps.growth.as_fd()))?;
        let (growth, counts) =
            (object.map(GROWTH.name)?.try_clone_to_owned()?, object.mapped(GROWTH)?);
        // A crash may have kept the latest out of the pin.
        counts.iter().skip(tables.len()).for_each(|absent| absent.keys.store(0, SeqCst));
        Ok(Self { slots, growth, counts, tables: tables.into() })
    }

    pub fn growth(&self) -> BorrowedFd<'_> {
        self.growth.as_fd()
    }

    pub fn tables(&self) -> Vec<Arc<KeyTable>> {
        self.tables.lock().clone()
    }

    /// How many keys they hold.
    pub fn len(&self) -> u64 {
        self.counts.iter().map(keys).sum()
    }

    /// One that takes no new keys counts as full.
    pub fn capacity(&self) -> u64 {
        self.counts.iter().map(|it| it.room.load(SeqCst).max(keys(it))).sum()
    }

    /// Lets them take new keys, up to `room` in all.
    pub fn set_room(&self, mut room: u32) {
        let tables = self.tables();
        for (slot, counts) in self.counts.iter().enumerate() {
            let own = tables.get(slot).map_or(0, |table| table.capacity().min(room));
            counts.room.store(own.into(), SeqCst);
            room -= own;
        }
    }

    /// `opened` is called just before programs can use `table`.
    pub fn push(&self, table: Arc<KeyTable>, opened: impl FnOnce()) -> Result<()> {
        let slot = self.tables.lock().len();
        let counts = self.counts.get(slot).context("it has grown as often as it can")?;
        // All of this comes first, because the kernel takes some milliseconds to confirm a change of a slot.
        self.tables.lock().push(table.clone());
        counts.keys.store(0, SeqCst);
        counts.room.store(table.capacity().into(), SeqCst);
        opened();
        self.slots.set(slot as u32, Some(&table)).map_err(|error| {
            counts.room.store(0, SeqCst);
            self.tables.lock().pop();
            error.into()
        })
    }

    /// Removes the last one if it is empty. `wait` must outlast the programs that are running.
    pub fn pop_if_empty(&self, wait: impl FnOnce()) -> Result<bool> {
        let Some(slot) = self.tables.lock().len().checked_sub(1) else { return Ok(false) };
        let counts = &self.counts[slot];
        if keys(counts) > 0 {
            return Ok(false);
        }
        let room = counts.room.swap(0, SeqCst);
        wait();
        if keys(counts) > 0 {
            counts.room.store(room, SeqCst);
            return Ok(false);
        }
        self.slots.set(slot as u32, None)?;
        self.tables.lock().pop();
        Ok(true)
    }
}

/// One CPU may count a key's removal before another has counted its insertion.
fn keys(extension: &Extension<AtomicU64>) -> u64 {
    (extension.keys.load(SeqCst) as i64).max(0) as u64
}
