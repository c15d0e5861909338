//! The hash map of buckets. When it is full, new keys go on [`probation`], and evict nobody until
//! they are drained.
//!
//! Ordering: the kernel orders the entries of a hash map. A key's bits enter the filter by atomics on both
//! sides of its insertion, and the agent waits for running programs before it calls a new filter whole. A
//! promoted key leaves probation after it is in the table, and [`probation::find`] keeps the two lookups in
//! order. The words of the occupancy each stand alone: a stale one sends a key to probation early, or
//! admits one more packet. A latecomer's key may be read torn, but is evicted only if it is in the table
//! and light.

use aya_ebpf::bindings::BPF_NOEXIST;
use bytemuck::{NoUninit, Zeroable};
use limiter_common::{
    filter,
    state::{Bucket, Key, Occupancy, latecomers},
    time::Moment,
};

use super::{extensions, probation};
use crate::{
    raw::{atomic::Word, global::global_fn, maps::lookup},
    shared::{
        maps::{BUCKETS, FORMER, KEY_FILTER, LATECOMERS, LiveBucket, OCCUPANCY},
        policy::settings,
        signals::signals,
    },
};

#[derive(Clone, Copy)]
pub struct StoredBucket {
    pub bucket: &'static LiveBucket,
    pub is_on_probation: bool,
}

/// `salt` is that of the key's rule. `key` must be a local variable: see [`lookup`].
#[inline(always)]
pub fn find(key: &Key, salt: u64) -> Option<StoredBucket> {
    let is_filter_whole = signals().is_filter_whole.get() != 0;
    let (word, bits) = in_filter(key)?;
    // Prefetch, so that this cache miss overlaps the probation lookup.
    word.get();
    // Probation comes first, so that a key which is being promoted is found in one of the two.
    if OCCUPANCY.get(0)?.has_probation.get() != 0
        && let Some(way) = probation::find(key, salt)
    {
        return Some(StoredBucket { bucket: way.bucket(), is_on_probation: true });
    }
    let may_be_there = !is_filter_whole || word.get() & bits == bits;
    let bucket = if may_be_there { lookup(&BUCKETS, key) } else { None };
    bucket
        .or_else(
            #[inline(always)]
            || extensions::find(key),
        )
        .map(|bucket| StoredBucket { bucket, is_on_probation: false })
}

/// Looks only in the map that the table starts with, and without the filter. It suits a key that is likely there.
#[inline(always)]
pub fn find_in_first(key: &Key) -> Option<&'static LiveBucket> {
    lookup(&BUCKETS, key)
}

#[inline(always)]
fn in_filter(key: &Key) -> Option<(&'static Word, u64)> {
    let (index, bits) = filter::locate(&settings().seeds, key, signals().filter_words.get() as u32);
    Some((KEY_FILTER.get(index)?, bits))
}

#[derive(Clone, Copy, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(u32)]
pub enum Added {
    /// Another CPU came first.
    No = 0,
    ToTable,
    ToProbation,
    /// To probation, in the place of a key that still owed something.
    ByForgetting,
}

/// `is_stranger` says that the key has sent only the one packet that `bucket` is charged for.
#[inline(always)]
pub fn add(key: &Key, salt: u64, bucket: Bucket, now: Moment, is_stranger: bool) -> Added {
    if is_open() {
        let added = add_to_table(key, &{ bucket });
        if added != Added::ToProbation {
            return added;
        }
    }
    match probation::insert(key, salt, bucket, now, is_stranger) {
        Some(true) => Added::ByForgetting,
        Some(false) => Added::ToProbation,
        None => Added::No,
    }
}

global_fn!(
    fn add_to_table(key: &Key, bucket: &Bucket) -> Added {
        try_table(&{ *key }, || *bucket)
    }
);

#[inline(always)]
fn try_table(key: &Key, bucket: impl FnOnce() -> Bucket) -> Added {
    let Some(occupancy) = OCCUPANCY.get(0) else { return Added::No };
    let room = settings().max_keys.wrapping_sub(occupancy.keys.get() as u32);
    if insert(occupancy, key, bucket) {
        if let Some(words) = LATECOMERS.get(room.wrapping_sub(1)) {
            Word::set_all(words, bytemuck::cast(*key));
        }
        return Added::ToTable;
    } else if lookup(&BUCKETS, key).is_some() || extensions::find(key).is_some() {
        return Added::No;
    }
    occupancy.has_probation.set(1);
    // An extension may only be short of memory for a moment.
    if !extensions::have_room() {
        occupancy.is_closed.set(1);
    }
    Added::ToProbation
}

/// `key` must be a local variable. `bucket` is read only if there is room.
#[inline(always)]
fn insert(occupancy: &Occupancy<Word>, key: &Key, bucket: impl FnOnce() -> Bucket) -> bool {
    if occupancy.keys.get() >= settings().max_keys.into() {
        return extensions::insert(key, bucket);
    }
    let Some((word, bits)) = in_filter(key) else { return false };
    // Set the bits before, for other CPUs, and again after, in case the agent has just cleared them.
    word.set_bits(bits);
    let is_inserted = BUCKETS.insert(key, LiveBucket::new(bucket()), BPF_NOEXIST.into()).is_ok();
    word.set_bits(bits);
    if is_inserted {
        occupancy.keys.fetch_add(1);
    }
    is_inserted
}

/// Brings a key over from the former table, ahead of the agent. False if it is not there. `key` must be a
/// local variable.
#[inline(always)]
pub fn migrate(key: &Key, salt: u64, now: Moment) -> bool {
    let is_there = lookup(&FORMER, key).is_some();
    if is_there && (!is_open() || migrate_to_table(key) == Added::ToProbation) {
        migrate_to_probation(key, salt, now);
    }
    is_there
}

global_fn!(
    fn migrate_to_table(key: &Key) -> Added {
        let key = &{ *key };
        lookup(&FORMER, key).map_or(Added::No, |former| try_table(key, || former.get()))
    }
);

global_fn!(
    fn migrate_to_probation(key: &Key, salt: u64, now: Moment) {
        if let Some(former) = lookup(&FORMER, *key) {
            probation::insert(key, salt, former.get(), now, false);
        }
    }
);

#[inline(always)]
pub fn is_open() -> bool {
    OCCUPANCY.get(0).is_some_and(|occupancy| occupancy.is_closed.get() == 0)
}

global_fn!(
    /// Call it when the bucket of a key on probation has changed, so that the key ranks by what it now owes.
    pub fn rank_anew(key: &Key, salt: u64) {
        if let Some(way) = probation::find(key, salt) {
            way.set_rank(way.bucket().get().expires());
        }
    }
);

global_fn!(
    /// Moves a key from probation to the table. True if it `needs_room` there, and the agent should hear.
    pub fn promote(key: &Key, salt: u64, needs_room: bool) -> bool {
        let (Some(occupancy), Some(way)) = (OCCUPANCY.get(0), probation::find(key, salt)) else {
            return false;
        };
        if insert(occupancy, &{ *key }, || way.bucket().get()) {
            way.leave();
            return false;
        }
        needs_room && way.asks_anew(occupancy.sweeps.get())
    }
);

/// Makes room at once for a key that has used up its bucket. Forged sources could otherwise push that
/// key off probation before the agent makes room. True if it evicted a key for which `is_light` holds.
#[inline(always)]
pub fn evict_latecomer(is_light: impl Fn(&Key, Bucket) -> bool) -> bool {
    const CANDIDATES: u32 = 4;
    let max_keys = settings().max_keys;
    let Some(occupancy) = OCCUPANCY.get(0) else { return false };
    if occupancy.keys.get() < max_keys.into() || extensions::have_room() {
        return false;
    }
    (0..CANDIDATES).any(|_| {
        let turn = (occupancy.next_latecomer.fetch_add(1) as u32).checked_rem(latecomers(max_keys));
        let Some(words) = turn.and_then(|turn| LATECOMERS.get(turn)) else { return false };
        let key: Key = bytemuck::cast([words[0].get(), words[1].get(), words[2].get()]);
        lookup(&BUCKETS, key).is_some_and(|bucket| is_light(&key, bucket.get()))
            && evict_from_first(&key)
    })
}

/// False if the key is not in the table.
#[inline(always)]
pub fn evict(key: &Key) -> bool {
    evict_from_first(key) || extensions::remove(&{ *key })
}

#[inline(always)]
fn evict_from_first(key: &Key) -> bool {
    let occupancy = OCCUPANCY.get(0).filter(|_| BUCKETS.remove(*key).is_ok());
    occupancy.map(|occupancy| occupancy.keys.fetch_add(u64::MAX)).is_some()
}
