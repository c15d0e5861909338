//! The words by which the agent steers the running programs.
//!
//! Ordering: the epoch changes by a `SeqCst` addition, which comes after all that this thread has written,
//! in system calls too.

use std::{
    ops::Deref,
    os::fd::{AsFd, BorrowedFd},
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use anyhow::Result;
use aya::maps::{Array, IterableMap, MapData};
use aya_obj::generated::BPF_F_MMAPABLE;
use limiter_common::{hash::SPREAD, state};

use crate::datapath::{declared::SIGNALS, sys::Mapped};

const WORDS: usize = size_of::<state::Signals<u64>>() / size_of::<u64>();

pub struct Signals {
    map: Array<MapData, [u64; WORDS]>,
    words: Mapped<state::Signals<AtomicU64>>,
}

impl Signals {
    /// aya would make the section's own map, but not mappable.
    pub fn create() -> Result<Self> {
        let map = Array::create(1, BPF_F_MMAPABLE)?;
        Ok(Self { words: SIGNALS.mapped(map.map().fd().as_fd())?, map })
    }

    /// Due after anything that gives tokens back, or that changes what a list says.
    pub fn invalidate_cache(&self) {
        self.cache_epoch.fetch_add(SPREAD, SeqCst);
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.map().fd().as_fd()
    }
}

impl Deref for Signals {
    type Target = state::Signals<AtomicU64>;

    fn deref(&self) -> &Self::Target {
        &self.words
    }
}
