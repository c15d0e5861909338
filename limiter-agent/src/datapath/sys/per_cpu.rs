//! Reading an array of which each CPU has its own copy.

use std::os::fd::BorrowedFd;

use anyhow::Result;
use aya::maps::{self, MapData};
use bytemuck::AnyBitPattern;

use super::table::{Open, open_as};

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

// SAFETY: aya only reads these from a map, and any bytes are a `T`.
unsafe impl<T: AnyBitPattern> aya::Pod for Plain<T> {}

pub struct PerCpuArray<T: AnyBitPattern>(maps::PerCpuArray<MapData, Plain<T>>);

impl<T: AnyBitPattern> Open for PerCpuArray<T> {
    fn open(map: BorrowedFd) -> Result<Self> {
        open_as(map).map(Self)
    }
}

impl<T: AnyBitPattern> PerCpuArray<T> {
    /// Each CPU's copy of one entry.
    pub fn get(&self, index: u32) -> Result<Vec<T>> {
        Ok(self.0.get(&index, 0)?.iter().map(|value| value.0).collect())
    }
}
