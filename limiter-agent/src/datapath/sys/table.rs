//! Typed access to a map.

use std::{
    io,
    marker::PhantomData,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use aya_obj::generated::{
    BPF_ANY, bpf_cmd, bpf_map_info,
    bpf_map_type::{BPF_MAP_TYPE_HASH, BPF_MAP_TYPE_PERCPU_ARRAY},
};
use bytemuck::Pod;

use super::{bpf, information, raw};

/// A map whose keys and values are known to have the sizes of `K` and `V`.
pub struct Table<K, V> {
    descriptor: OwnedFd,
    is_plain_hash: bool,
    capacity: u32,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K, V> AsFd for Table<K, V> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl<K: Pod, V: Pod> Table<K, V> {
    const BATCH: usize = 8192;

    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        // SAFETY: this is the structure for a map.
        let info = unsafe { information::<bpf_map_info>(descriptor.as_fd())? };
        let sizes = (info.key_size as usize, info.value_size as usize);
        let is_per_cpu = info.type_ == BPF_MAP_TYPE_PERCPU_ARRAY as u32;
        if sizes != (size_of::<K>(), size_of::<V>()) || is_per_cpu {
            return Err(io::Error::other("its entries have another layout"));
        }
        let is_plain_hash = info.type_ == BPF_MAP_TYPE_HASH as u32;
        Ok(Self { descriptor, is_plain_hash, capacity: info.max_entries, types: PhantomData })
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Self::new(self.descriptor.try_clone()?)
    }

    pub fn is_plain_hash(&self) -> bool {
        self.is_plain_hash
    }

    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    pub fn get(&self, key: &K) -> io::Result<Option<V>> {
        let mut value = V::zeroed();
        // SAFETY: the key and value have the map's sizes.
        let is_there = unsafe { element(bpf_cmd::BPF_MAP_LOOKUP_ELEM, self, key, &mut value) }?;
        Ok(is_there.then_some(value))
    }

    pub fn set(&self, key: &K, mut value: V) -> io::Result<()> {
        // SAFETY: the key and value have the map's sizes.
        unsafe { element(bpf_cmd::BPF_MAP_UPDATE_ELEM, self, key, &mut value) }.map(drop)
    }

    pub fn remove(&self, key: &K) -> io::Result<()> {
        let no_value = std::ptr::null_mut::<V>();
        // SAFETY: the key has the map's size.
        unsafe { element(bpf_cmd::BPF_MAP_DELETE_ELEM, self, key, no_value) }.map(drop)
    }

    pub fn set_all(&self, entries: impl IntoIterator<Item = (K, V)>) -> io::Result<()> {
        let mut entries = entries.into_iter().peekable();
        while entries.peek().is_some() {
            let (keys, values): (Vec<K>, Vec<V>) = entries.by_ref().take(Self::BATCH).unzip();
            // SAFETY: both arrays hold `count` entries of the map's sizes.
            let (result, _) = unsafe {
                bpf(bpf_cmd::BPF_MAP_UPDATE_BATCH, |attributes| {
                    attributes.batch.map_fd = raw(self);
                    attributes.batch.keys = keys.as_ptr() as u64;
                    attributes.batch.values = values.as_ptr() as u64;
                    attributes.batch.count = keys.len() as u32;
                })
            };
            result?;
        }
        Ok(())
    }

    /// Shows `visit` every key of a hash or array with its value, in constant memory.
    pub fn for_each<E: From<io::Error>>(
        &self,
        mut visit: impl FnMut(K, V) -> Result<(), E>,
    ) -> Result<(), E> {
        let batch = Self::BATCH.min(self.capacity as usize).max(64);
        let (mut keys, mut values) = (vec![K::zeroed(); batch], vec![V::zeroed(); batch]);
        // The kernel's place is a bucket number or a key.
        let mut place = vec![0u8; size_of::<K>().max(8)];
        let mut started = false;
        loop {
            // SAFETY: both arrays have room for `count` entries, and `place` for either form.
            let (result, count) = unsafe {
                let (result, attributes) = bpf(bpf_cmd::BPF_MAP_LOOKUP_BATCH, |attributes| {
                    attributes.batch.map_fd = raw(self);
                    attributes.batch.in_batch = if started { place.as_ptr() as u64 } else { 0 };
                    attributes.batch.out_batch = place.as_mut_ptr() as u64;
                    attributes.batch.keys = keys.as_mut_ptr() as u64;
                    attributes.batch.values = values.as_mut_ptr() as u64;
                    attributes.batch.count = batch as u32;
                });
                (result, attributes.batch.count as usize)
            };
            let more = found(result)?;
            for (&key, &value) in keys.iter().zip(&values).take(count) {
                visit(key, value)?;
            }
            if !more {
                return Ok(());
            }
            started = true;
        }
    }
}

/// The last bytes of each CPU's value in a per-CPU array of one.
pub fn per_cpu_suffixes<T: Pod>(array: BorrowedFd) -> io::Result<Vec<T>> {
    // SAFETY: this is the structure for a map.
    let info = unsafe { information::<bpf_map_info>(array)? };
    assert_eq!(info.type_, BPF_MAP_TYPE_PERCPU_ARRAY as u32);
    let size = (info.value_size as usize).next_multiple_of(8);
    let mut bytes = vec![0u8; size * aya::util::nr_cpus().map_err(|(_, error)| error)?];
    // SAFETY: such an array's key is a `u32`, and there is room for every possible CPU's value.
    unsafe { element(bpf_cmd::BPF_MAP_LOOKUP_ELEM, array, &0u32, bytes.as_mut_ptr()) }?;
    let suffixes = bytes.chunks(size).map(|value| &value[size - size_of::<T>()..]);
    Ok(suffixes.map(bytemuck::pod_read_unaligned).collect())
}

/// False if the key is absent.
///
/// # Safety
///
/// `key` and `value` must have the sizes that `command` uses on this map.
unsafe fn element<K, V>(
    command: bpf_cmd,
    map: impl AsFd,
    key: &K,
    value: *mut V,
) -> io::Result<bool> {
    // SAFETY: the caller vouches for the pointers.
    let (result, _) = unsafe {
        bpf(command, |attributes| {
            let element = &mut attributes.__bindgen_anon_2;
            element.map_fd = raw(&map);
            element.flags = BPF_ANY.into();
            element.key = std::ptr::from_ref(key) as u64;
            element.__bindgen_anon_1.value = value as u64;
        })
    };
    found(result)
}

fn found(result: io::Result<i32>) -> io::Result<bool> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        other => other.map(|_| true),
    }
}
