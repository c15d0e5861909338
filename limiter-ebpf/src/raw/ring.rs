//! A ring buffer of records for the agent.

use core::marker::PhantomData;

use aya_ebpf::{bindings::BPF_RB_AVAIL_DATA, maps::RingBuf};
use bytemuck::{Pod, bytes_of};

/// Each record is a `T`, or starts with one.
#[repr(transparent)]
pub struct Ring<T>(RingBuf, PhantomData<T>);

impl<T: Pod> Ring<T> {
    pub const fn with_max_entries(bytes: u32, flags: u32) -> Self {
        Self(RingBuf::with_byte_size(bytes, flags), PhantomData)
    }

    /// How many bytes the agent has yet to read.
    #[inline(always)]
    pub fn backlog(&self) -> u64 {
        self.0.query(BPF_RB_AVAIL_DATA.into())
    }

    /// False if the ring is full. `record` is made in place, so that it takes no stack.
    #[inline(always)]
    pub fn push(&self, flags: u32, record: impl FnOnce() -> T) -> bool {
        let Some(mut room) = self.0.reserve::<T>(0) else { return false };
        room.write(record());
        room.submit(flags.into());
        true
    }

    /// Pushes `head` and `ROOM` more bytes. False if the ring is full, or `fill` returns false.
    #[inline(always)]
    pub fn push_with<const ROOM: usize>(
        &self,
        head: &T,
        fill: impl FnOnce(&mut [u8]) -> bool,
    ) -> bool {
        let Some(mut record) = self.0.reserve_bytes(size_of::<T>() + ROOM, 0) else { return false };
        let (start, rest) = record.split_at_mut(size_of::<T>());
        start.copy_from_slice(bytes_of(head));
        let is_filled = fill(rest);
        if is_filled {
            record.submit(0);
        } else {
            record.discard(0);
        }
        is_filled
    }
}
