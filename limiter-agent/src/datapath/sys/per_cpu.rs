//! Reading an array of which each CPU has its own copy. aya would need the type of the whole entry.

use std::{
    io,
    marker::PhantomData,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::{Result, ensure};
use aya::maps::{MapData, MapType};
use aya_obj::generated::bpf_cmd;
use bytemuck::Pod;

use super::{
    call::{bpf, raw},
    table::Open,
};

/// Each entry starts with a `T`. The rest of it is the kernel program's own.
pub struct PerCpuArray<T> {
    map: MapData,
    /// The kernel pads each CPU's copy to whole words.
    padded_size: usize,
    cpus: usize,
    start: PhantomData<fn() -> T>,
}

impl<T> Open for PerCpuArray<T> {
    fn open(map: BorrowedFd) -> Result<Self> {
        let map = MapData::from_fd(map.try_clone_to_owned()?)?;
        let info = map.info()?;
        let size = info.value_size() as usize;
        ensure!(
            info.map_type()? == MapType::PerCpuArray && size >= size_of::<T>(),
            "its entries have another layout"
        );
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        let padded_size = size.next_multiple_of(size_of::<u64>());
        Ok(Self { map, padded_size, cpus, start: PhantomData })
    }
}

impl<T: Pod> PerCpuArray<T> {
    /// Each CPU's copy of one entry.
    pub fn get(&self, index: u32) -> io::Result<Vec<T>> {
        let mut copies = vec![0u8; self.cpus * self.padded_size];
        // SAFETY: an array's key is a `u32`, and there is room for every possible CPU's copy.
        let (result, _) = unsafe {
            bpf(bpf_cmd::BPF_MAP_LOOKUP_ELEM, |attributes| {
                let element = &mut attributes.__bindgen_anon_2;
                element.map_fd = raw(self.map.fd().as_fd());
                element.key = &raw const index as u64;
                element.__bindgen_anon_1.value = copies.as_mut_ptr() as u64;
            })
        };
        result?;
        let start = |copy: &[u8]| bytemuck::pod_read_unaligned(&copy[..size_of::<T>()]);
        Ok(copies.chunks(self.padded_size).map(start).collect())
    }
}
