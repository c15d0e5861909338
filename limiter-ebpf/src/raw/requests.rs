//! The maps of the HTTP program.

use aya_ebpf::{
    macros::map,
    maps::{Array, LruHashMap, PerCpuArray},
};
use limiter_common::{
    http::Response,
    rule::{MAX_RULES, Slot},
};

use crate::http::{
    Desk,
    flow::{Ends, Flow},
};

#[map]
static DESK: PerCpuArray<Desk> = PerCpuArray::with_max_entries(1, 0);
#[map]
static FLOWS: LruHashMap<Ends, Flow> = LruHashMap::with_max_entries(1, 0);
/// By [`Slot`].
#[map]
static RESPONSES: Array<Response> = Array::with_max_entries(MAX_RULES as u32, 0);

#[inline(always)]
pub fn desk() -> Option<&'static mut Desk> {
    // SAFETY: nothing interrupts a program on its CPU, and each run calls this once.
    DESK.get_ptr_mut(0).map(|desk| unsafe { &mut *desk })
}

#[inline(always)]
pub fn response(slot: Slot) -> Option<&'static Response> {
    RESPONSES.get(slot.index() as u32)
}

#[inline(always)]
pub fn flow(ends: Ends) -> Option<Flow> {
    // SAFETY: an entry's memory is never freed, and any bytes are a valid `Flow`.
    unsafe { FLOWS.get(ends).copied() }
}

/// The table makes room by itself, and a flow that is not kept costs only a second charge.
#[inline(always)]
pub fn keep_flow(ends: Ends, flow: Flow) {
    // By value, because Linux 6.1 takes both only from the stack.
    FLOWS.insert(ends, flow, 0).ok();
}

#[inline(always)]
pub fn forget_flow(ends: Ends) {
    FLOWS.remove(ends).ok();
}
