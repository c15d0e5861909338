//! A typed name for each map that [`limiter_common::maps`] declares.
//!
//! A name knows what its map holds, so `object.open(BUCKETS)` is a table from keys to buckets.

use std::{io, marker::PhantomData, os::fd::BorrowedFd, sync::atomic::AtomicU64};

use anyhow::{Context as _, Result};
use bytemuck::Pod;
use limiter_common::{counters::Counters, maps::prelude::*, state::Bucket};

use super::sys::{Atomic, Mapped, Open, PerCpuArray, Ring, Slots, Table};

/// The name of a map, or of a global variable's section, that opens as a `T`.
pub struct Name<T> {
    /// As the kernel object knows the map.
    pub name: &'static str,
    /// As the kernel's source knows it. This differs only for a global variable.
    pub symbol: &'static str,
    opens_as: PhantomData<fn() -> T>,
}

impl<T: Open> Name<T> {
    /// `map` may be from a pin, so this checks its layout.
    pub fn open(&self, map: BorrowedFd) -> Result<T> {
        T::open(map).with_context(|| format!("map {}", self.symbol))
    }
}

impl<T: Atomic> Name<Array<T>> {
    /// Maps the array's first entry into the agent's memory.
    pub fn mapped(&self, map: BorrowedFd) -> io::Result<Mapped<T>> {
        Mapped::new(map)
    }
}

/// What has a map for each name.
pub trait Maps {
    fn map(&self, name: &str) -> Result<BorrowedFd<'_>>;

    fn open<T: Open>(&self, name: Name<T>) -> Result<T> {
        name.open(self.map(name.name)?)
    }

    fn mapped<T: Atomic>(&self, name: Name<Array<T>>) -> Result<Mapped<T>> {
        Ok(name.mapped(self.map(name.name)?)?)
    }

    /// Sets the array's first entries.
    fn fill<T: Pod>(&self, name: Name<Array<T>>, entries: &[T]) -> Result<()> {
        Ok(self.open(name)?.set_all((0..).zip(entries.iter().copied()))?)
    }
}

// The agent's meaning of the words in the declarations.
type Word = AtomicU64;
type CopiedWord = u64;
type LiveBucket = Bucket;
type Array<V> = Table<u32, V>;
type HashMap<K, V> = Table<K, V>;
type LruHashMap<K, V> = Table<K, V>;
type LpmTrie<K, V> = Table<<K as bans::TrieData>::WithLength, V>;
type ReadOnly<T> = Array<T>;
type Writable<T> = Array<T>;
type PerCpu<T> = PerCpuArray<T>;
type Context = Counters;

macro_rules! define {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $how:ident $arguments:tt;)+) => {$(
        $(#[$doc])*
        pub const $name: Name<$type> = Name {
            name: define!(@name $name $how $arguments),
            symbol: stringify!($name),
            opens_as: PhantomData,
        };
    )+};
    (@name $name:ident entries $arguments:tt) => { stringify!($name) };
    (@name $name:ident section($section:literal)) => { $section };
}

limiter_common::shared_maps!(define);
limiter_common::context_map!(define);
