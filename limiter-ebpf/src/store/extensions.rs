//! The hash maps that the agent adds when the table has to grow.
//!
//! A bucket never moves between the maps, so growing loses no charge and needs no new program.
//!
//! Ordering: `keys` and `room` only say where to try. A stale one sends a key to probation, or to a map
//! that refuses it. The agent waits for running programs before it removes a map.

use aya_ebpf::bindings::BPF_NOEXIST;
use limiter_common::state::{self, Bucket, Extension, Key};

use crate::{
    raw::{atomic::Word, maps::lookup},
    shared::maps::{EXTENSIONS, GROWTH, LiveBucket},
};

/// `key` must be a local variable, here and below.
#[inline(always)]
pub fn find(key: &Key) -> Option<&'static LiveBucket> {
    for slot in 0..state::EXTENSIONS as u32 {
        // The agent fills the slots from the first, and empties them from the last.
        let extension = EXTENSIONS.get(slot)?;
        core::hint::cold_path();
        if let Some(bucket) = lookup(extension, key) {
            return Some(bucket);
        }
    }
    None
}

/// The first that has room, with its slot.
#[inline(always)]
fn with_room() -> Option<(u32, &'static Extension<Word>)> {
    (0..).zip(GROWTH.get(0)?).find(|(_, extension)| extension.keys.get() < extension.room.get())
}

#[inline(always)]
pub fn have_room() -> bool {
    with_room().is_some()
}

/// `bucket` is read only if there is room.
#[inline(always)]
pub fn insert(key: &Key, bucket: impl FnOnce() -> Bucket) -> bool {
    let Some((slot, Extension { keys, .. })) = with_room() else { return false };
    let Some(map) = EXTENSIONS.get(slot) else { return false };
    let is_inserted = map.insert(key, LiveBucket::new(bucket()), BPF_NOEXIST.into()).is_ok();
    if is_inserted {
        keys.fetch_add(1);
    }
    is_inserted
}

/// False if none has the key.
#[inline(always)]
pub fn remove(key: &Key) -> bool {
    let Some(growth) = GROWTH.get(0) else { return false };
    for (slot, Extension { keys, .. }) in (0..).zip(growth) {
        if EXTENSIONS.get(slot).is_some_and(|map| map.remove(key).is_ok()) {
            keys.fetch_add(u64::MAX);
            return true;
        }
    }
    false
}
