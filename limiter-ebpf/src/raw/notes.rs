//! The ring that tells the agent which shared buckets have something to settle.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::RingBuf,
};
use limiter_common::fleet::Note;

/// The agent sizes it when a rule first shares its buckets.
#[map]
static NOTES: RingBuf = RingBuf::with_byte_size(4096, 0);

#[inline(always)]
pub fn bytes_in_ring() -> u64 {
    NOTES.query(BPF_RB_AVAIL_DATA.into())
}

/// The note is made in place, as the stack has no room for it. The agent polls, so none wakes it.
#[inline(always)]
pub fn push(note: impl FnOnce() -> Note) -> bool {
    let Some(mut record) = NOTES.reserve::<Note>(0) else { return false };
    record.write(note());
    record.submit(BPF_RB_NO_WAKEUP.into());
    true
}
