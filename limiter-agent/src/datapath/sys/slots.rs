//! An array of maps, whose entries the agent may change while programs use it.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use aya_obj::generated::{bpf_cmd, bpf_map_type::BPF_MAP_TYPE_ARRAY_OF_MAPS};

use super::call::{bpf, open, raw};

/// `M` is the type of the maps in it.
pub struct Slots<M>(OwnedFd, std::marker::PhantomData<fn(M)>);

impl<M> AsFd for Slots<M> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<M: AsFd> Slots<M> {
    /// It takes maps with the kind, the flags and the layout of `model`, and starts empty.
    pub fn create(slots: u32, model: &M) -> io::Result<Self> {
        // SAFETY: the attributes hold no pointer.
        let array = unsafe {
            open(bpf_cmd::BPF_MAP_CREATE, |attributes| {
                let map = &mut attributes.__bindgen_anon_1;
                (map.map_type, map.max_entries) = (BPF_MAP_TYPE_ARRAY_OF_MAPS as u32, slots);
                (map.key_size, map.value_size) = (size_of::<u32>() as u32, size_of::<u32>() as u32);
                map.inner_map_fd = raw(model);
            })
        };
        Ok(Self(array?, std::marker::PhantomData))
    }

    /// Programs see the change at once. It returns when none can still be using what the slot held before.
    pub fn set(&self, slot: u32, map: Option<&M>) -> io::Result<()> {
        let descriptor = map.map(raw);
        let command = match descriptor {
            Some(_) => bpf_cmd::BPF_MAP_UPDATE_ELEM,
            None => bpf_cmd::BPF_MAP_DELETE_ELEM,
        };
        // SAFETY: the key and the value are each a `u32` that outlives the call.
        let (result, _) = unsafe {
            bpf(command, |attributes| {
                let element = &mut attributes.__bindgen_anon_2;
                (element.map_fd, element.key) = (raw(self), &raw const slot as u64);
                element.__bindgen_anon_1.value =
                    descriptor.as_ref().map_or(0, |it| std::ptr::from_ref(it) as u64);
            })
        };
        result.map(drop)
    }
}
