//! The maps that [`limiter_common::queue`] describes. The agent sizes them once a rule needs them.

use core::mem::offset_of;

use aya_ebpf::{
    bindings::BPF_RB_AVAIL_DATA,
    macros::map,
    maps::{Array, RingBuf},
};
use limiter_common::queue::{Held, Queue, Route};

use super::{
    atomic::Word,
    frame::Frame,
    maps::{ALIGNED, shared_view, view},
};

#[map]
static QUEUE: Array<Queue> = Array::with_max_entries(1, ALIGNED);
#[map]
static HELD: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
static ROUTES: Array<Route> = Array::with_max_entries(1, ALIGNED);
#[map]
static TICKETS: Array<u64> = Array::with_max_entries(1, 0);

shared_view!(LiveQueue of Queue {
    entered: Word,
    left: Word,
    lease_ends: Word,
    drained_at: Word,
    next_due: Word,
    tap: Word
});

#[inline(always)]
pub fn queue() -> Option<&'static LiveQueue> {
    view(QUEUE.get_ptr_mut(0))
}

#[inline(always)]
pub fn bytes_in_ring() -> u64 {
    HELD.query(BPF_RB_AVAIL_DATA.into())
}

/// Copies a frame to the ring, in a record with room for `ROOM` bytes.
#[inline(always)]
pub fn push<const ROOM: usize>(held: &Held, frame: impl Frame) -> bool {
    let Some(mut record) = HELD.reserve_bytes(size_of::<Held>() + ROOM, 0) else { return false };
    let (head, body) = record.split_at_mut(size_of::<Held>());
    // SAFETY: records are aligned to eight bytes, and `head` has the size of a `Held`.
    unsafe { head.as_mut_ptr().cast::<Held>().write(*held) };
    let copied = frame.load(0, held.length, body);
    if copied {
        record.submit(0);
    } else {
        record.discard(0);
    }
    copied
}

#[inline(always)]
pub fn route(number: u32) -> Option<&'static Route> {
    ROUTES.get(number)
}

#[inline(always)]
pub fn ticket(index: u32) -> Option<&'static Word> {
    view(TICKETS.get_ptr_mut(index))
}
