//! Typed access to a map.

use std::{
    io,
    marker::PhantomData,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use aya_obj::generated::{
    BPF_ANY, BPF_NOEXIST, bpf_cmd, bpf_map_info, bpf_map_type::BPF_MAP_TYPE_PERCPU_ARRAY,
};
use bytemuck::Pod;

use super::{bpf, information, raw};

/// A map whose keys and values are known to have the sizes of `K` and `V`.
pub struct Table<K, V> {
    descriptor: OwnedFd,
    /// How many values a key has: one, or one for each CPU.
    values_per_key: usize,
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
        let per_cpu = info.type_ == BPF_MAP_TYPE_PERCPU_ARRAY as u32;
        let sizes = (info.key_size as usize, info.value_size as usize);
        if sizes != (size_of::<K>(), size_of::<V>()) || (per_cpu && !sizes.1.is_multiple_of(8)) {
            return Err(io::Error::other("its entries have another layout"));
        }
        let values_per_key =
            if per_cpu { aya::util::nr_cpus().map_err(|(_, error)| error)? } else { 1 };
        Ok(Self { descriptor, values_per_key, capacity: info.max_entries, types: PhantomData })
    }

    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    fn element(&self, command: bpf_cmd, flags: u32, key: &K, values: &mut [V]) -> io::Result<bool> {
        assert!(values.is_empty() || values.len() == self.values_per_key);
        // SAFETY: the key and values have the map's sizes, or the value is null.
        let (result, _) = unsafe {
            bpf(command, |attributes| {
                let element = &mut attributes.__bindgen_anon_2;
                element.map_fd = raw(self);
                element.flags = flags.into();
                element.key = std::ptr::from_ref(key) as u64;
                element.__bindgen_anon_1.value =
                    if values.is_empty() { 0 } else { values.as_mut_ptr() as u64 };
            })
        };
        found(result)
    }

    /// The key's value on each CPU, or its one value. Empty if the key is absent.
    pub fn values(&self, key: &K) -> io::Result<Vec<V>> {
        let mut values = vec![V::zeroed(); self.values_per_key];
        let present = self.element(bpf_cmd::BPF_MAP_LOOKUP_ELEM, BPF_ANY, key, &mut values)?;
        Ok(if present { values } else { Vec::new() })
    }

    pub fn get(&self, key: &K) -> io::Result<Option<V>> {
        Ok(self.values(key)?.pop())
    }

    pub fn set(&self, key: &K, value: V) -> io::Result<()> {
        self.element(bpf_cmd::BPF_MAP_UPDATE_ELEM, BPF_ANY, key, &mut [value]).map(drop)
    }

    /// Leaves the key alone if it is there.
    pub fn add(&self, key: &K, value: V) -> io::Result<()> {
        match self.element(bpf_cmd::BPF_MAP_UPDATE_ELEM, BPF_NOEXIST, key, &mut [value]) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result.map(drop),
        }
    }

    pub fn remove(&self, key: &K) -> io::Result<()> {
        self.element(bpf_cmd::BPF_MAP_DELETE_ELEM, BPF_ANY, key, &mut []).map(drop)
    }

    pub fn set_all(&self, entries: impl IntoIterator<Item = (K, V)>) -> io::Result<()> {
        assert_eq!(self.values_per_key, 1);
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

    /// Shows `visit` every key of a hash or array with its values, in constant memory.
    pub fn for_each(&self, mut visit: impl FnMut(&K, &[V]) -> io::Result<()>) -> io::Result<()> {
        let batch = (Self::BATCH / self.values_per_key).min(self.capacity as usize).max(64);
        let mut keys = vec![K::zeroed(); batch];
        let mut values = vec![V::zeroed(); batch * self.values_per_key];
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
            for (key, values) in keys.iter().zip(values.chunks(self.values_per_key)).take(count) {
                visit(key, values)?;
            }
            if !more {
                return Ok(());
            }
            started = true;
        }
    }
}

fn found(result: io::Result<i32>) -> io::Result<bool> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        other => other.map(|_| true),
    }
}
