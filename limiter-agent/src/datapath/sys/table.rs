//! Typed access to a map, one entry at a time or in batches.

use std::{
    io,
    marker::PhantomData,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::{Result, ensure};
use aya::maps::{Map, MapData, MapError, MapType};
use aya_obj::generated::{bpf_cmd, bpf_map_type};
use bytemuck::Pod;

use super::call::{bpf, raw};

/// A typed handle to a map.
pub trait Open: Sized {
    /// Fails if the map is of another kind, or its entries have another size.
    fn open(map: BorrowedFd) -> Result<Self>;
}

/// As one of aya's types, which checks the map's kind and sizes.
pub(super) fn open_as<T: TryFrom<Map, Error = MapError>>(map: BorrowedFd) -> Result<T> {
    Ok(Map::from_map_data(MapData::from_fd(map.try_clone_to_owned()?)?)?.try_into()?)
}

/// An array, hash map or trie whose keys and values are known to have the sizes of `K` and `V`.
pub struct Table<K, V> {
    map: MapData,
    is_plain_hash: bool,
    capacity: u32,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K, V> AsFd for Table<K, V> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.fd().as_fd()
    }
}

impl<K: Pod, V: Pod> Open for Table<K, V> {
    fn open(map: BorrowedFd) -> Result<Self> {
        let map = MapData::from_fd(map.try_clone_to_owned()?)?;
        let info = map.info()?;
        let (kind, sizes) = (info.map_type()?, [info.key_size(), info.value_size()]);
        ensure!(
            matches!(kind, MapType::Array | MapType::Hash | MapType::LruHash | MapType::LpmTrie)
                && sizes.map(|size| size as usize) == [size_of::<K>(), size_of::<V>()],
            "its entries have another layout"
        );
        let (is_plain_hash, capacity) = (kind == MapType::Hash, info.max_entries());
        Ok(Self { map, is_plain_hash, capacity, types: PhantomData })
    }
}

impl<K: Pod, V: Pod> Table<K, V> {
    const BATCH: usize = 8192;

    pub fn create(kind: bpf_map_type, entries: u32, flags: u32) -> Result<Self> {
        let [key, value] = [size_of::<K>(), size_of::<V>()].map(|size| size as u32);
        let definition = aya_obj::Map::new_from_params(kind as u32, key, value, entries, flags);
        Self::open(MapData::create(definition, "limiter", None)?.fd().as_fd())
    }

    pub fn is_plain_hash(&self) -> bool {
        self.is_plain_hash
    }

    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    pub fn get(&self, key: &K) -> io::Result<Option<V>> {
        let mut value = V::zeroed();
        let is_found = self.call_on_key(bpf_cmd::BPF_MAP_LOOKUP_ELEM, key, Some(&mut value))?;
        Ok(is_found.then_some(value))
    }

    /// False if the map lacks the key.
    pub fn remove(&self, key: &K) -> io::Result<bool> {
        self.call_on_key(bpf_cmd::BPF_MAP_DELETE_ELEM, key, None)
    }

    /// False if the map lacks the key.
    fn call_on_key(&self, command: bpf_cmd, key: &K, value: Option<&mut V>) -> io::Result<bool> {
        // SAFETY: the key and the value have the map's sizes. The kernel refuses a null value.
        let (result, _) = unsafe {
            bpf(command, |attributes| {
                let element = &mut attributes.__bindgen_anon_2;
                element.map_fd = raw(self);
                element.key = std::ptr::from_ref(key) as u64;
                element.__bindgen_anon_1.value =
                    value.map_or(0, |it| std::ptr::from_mut(it) as u64);
            })
        };
        match result {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            result => result.map(|_| true),
        }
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
        visit: impl FnMut(K, V) -> Result<(), E>,
    ) -> Result<(), E> {
        self.for_each_in(usize::MAX, visit)
    }

    /// The values of a few thousand keys. Those of a hash map are as good as random.
    pub fn sample(&self) -> io::Result<Vec<V>> {
        let mut values = Vec::new();
        self.for_each_in(1, |_, value| {
            values.push(value);
            io::Result::Ok(())
        })?;
        Ok(values)
    }

    fn for_each_in<E: From<io::Error>>(
        &self,
        batches: usize,
        mut visit: impl FnMut(K, V) -> Result<(), E>,
    ) -> Result<(), E> {
        let batch = Self::BATCH.min(self.capacity as usize).max(64);
        let (mut keys, mut values) = (vec![K::zeroed(); batch], vec![V::zeroed(); batch]);
        // The kernel's place is a bucket number or a key.
        let mut place = vec![0u8; size_of::<K>().max(8)];
        for started in (0..batches).map(|number| number > 0) {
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
            let more = match result {
                Err(error) if error.kind() == io::ErrorKind::NotFound => false,
                result => result.map(|_| true)?,
            };
            for (&key, &value) in keys.iter().zip(&values).take(count) {
                visit(key, value)?;
            }
            if !more {
                break;
            }
        }
        Ok(())
    }
}
