//! The maps that the program writes. The agent sets the sizes that depend on the configuration.

use core::mem::offset_of;

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_NOEXIST},
    macros::map,
    maps::{Array, LpmTrie, LruHashMap, PerCpuArray, lpm_trie},
};
use limiter_common::{
    bans::{self, Entry, Prefix},
    counters::PerCpu,
    mark::{Line, WAYS},
    order::Target,
    simulation::Simulation,
    state::{self, Bucket, Budget, Key, Signals},
};

use super::atomic::Word;
use crate::{act::Draft, charge::Claim, judge::Case};

/// Only a mappable array starts on a page, and so has its entries on whole cache lines.
pub const ALIGNED: u32 = BPF_F_MMAPABLE;

#[map]
static BUCKETS: LruHashMap<Key, Bucket> = LruHashMap::with_max_entries(1, 0);
/// An earlier agent's table of another size, while its keys are being copied.
#[map]
static FORMER: LruHashMap<Key, Bucket> = LruHashMap::with_max_entries(1, 0);
#[map]
static BUDGETS: Array<Budget> = Array::with_max_entries(state::BUDGETS, ALIGNED);
#[map]
static MARKS: Array<Line> = Array::with_max_entries(1, ALIGNED);
// A section is a map too, but one that is reached without a lookup.
#[unsafe(link_section = ".data.signals")]
#[unsafe(no_mangle)]
static mut SIGNALS: Signals =
    Signals { mark_epoch: 0, has_bans: 0, fleet_lease_ends: limiter_common::time::Moment(0) };
#[map]
static SIMULATION: Array<Simulation> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static PER_CPU: PerCpuArray<PerCpu> = PerCpuArray::with_max_entries(1, 0);

// These would not fit on the stack.
#[map]
static CASE: PerCpuArray<Case> = PerCpuArray::with_max_entries(1, 0);
#[map]
static CLAIM: PerCpuArray<Claim> = PerCpuArray::with_max_entries(1, 0);
#[map]
static DRAFT: PerCpuArray<Draft> = PerCpuArray::with_max_entries(1, 0);

/// A [`Prefix`] without its length.
pub type Trie = LpmTrie<[u32; 5], Entry>;

#[map]
pub static ALLOWANCES: Trie = LpmTrie::with_max_entries(bans::MOST_ENTRIES, 0);
#[map]
pub static BANS: Trie = LpmTrie::with_max_entries(bans::MOST_ENTRIES, 0);
#[map]
static BAN_FILTER: Array<u64> = Array::with_max_entries(bans::FILTER_WORDS, 0);

/// Declares the view of a shared type in which each field is a [`Word`].
macro_rules! shared_view {
    ($view:ident of $plain:ident { $($field:ident: $type:ty),+ }) => {
        #[repr(C)]
        pub struct $view {
            $(pub $field: $type),+
        }
        const _: () = assert!(size_of::<$view>() <= size_of::<$plain>());
        $(const _: () = assert!(offset_of!($view, $field) == offset_of!($plain, $field));)+
    };
}
pub(super) use shared_view;
shared_view!(LiveBucket of Bucket { state: Word, penalty_ends: Word, unsettled: Word });
shared_view!(LiveSignals of Signals { mark_epoch: Word, has_bans: Word, fleet_lease_ends: Word });

#[inline(always)]
pub(super) fn view<Plain, View>(value: Option<*mut Plain>) -> Option<&'static View> {
    // SAFETY: map values stay in memory while a program runs, and each view has its value's layout.
    value.map(|value| unsafe { &*value.cast() })
}

#[inline(always)]
pub fn bucket(key: &Key) -> Option<&'static LiveBucket> {
    // By value, because Linux 6.1 takes a key only from the stack.
    view(BUCKETS.get_ptr_mut(*key))
}

#[inline(always)]
pub fn former_bucket(key: &Key) -> Option<&'static Bucket> {
    view(FORMER.get_ptr_mut(*key))
}

/// False if another CPU added the key first, or the kernel could not.
#[inline(always)]
pub fn add_bucket(key: &Key, bucket: &Bucket) -> bool {
    BUCKETS.insert(*key, bucket, BPF_NOEXIST.into()).is_ok()
}

#[inline(always)]
pub fn budget(index: u32) -> Option<&'static LiveBucket> {
    view(BUDGETS.get_ptr_mut(index))
}

#[inline(always)]
pub fn marks(line: u32) -> Option<&'static [Word; WAYS]> {
    view(MARKS.get_ptr_mut(line))
}

#[inline(always)]
pub fn signals() -> &'static LiveSignals {
    // SAFETY: the view has the same layout, and is the only way to the value.
    unsafe { &*(&raw mut SIGNALS).cast() }
}

#[inline(always)]
pub fn simulation() -> Option<&'static mut Simulation> {
    // SAFETY: a simulation runs one packet at a time, and no caller keeps the reference.
    SIMULATION.get_ptr_mut(0).map(|simulation| unsafe { &mut *simulation })
}

#[inline(always)]
pub fn this_cpu() -> Option<&'static mut PerCpu> {
    // SAFETY: network programs do not interrupt each other on a CPU, and each hook calls this once.
    PER_CPU.get_ptr_mut(0).map(|cpu| unsafe { &mut *cpu })
}

#[inline(always)]
pub fn case() -> Option<&'static mut Case> {
    // SAFETY: as for `this_cpu`.
    CASE.get_ptr_mut(0).map(|case| unsafe { &mut *case })
}

#[inline(always)]
pub fn claim() -> Option<&'static mut Claim> {
    // SAFETY: as for `this_cpu`; each charge calls this once, and keeps nothing.
    CLAIM.get_ptr_mut(0).map(|claim| unsafe { &mut *claim })
}

#[inline(always)]
pub fn draft() -> Option<&'static mut Draft> {
    // SAFETY: as for `this_cpu`; each reply calls this once.
    DRAFT.get_ptr_mut(0).map(|draft| unsafe { &mut *draft })
}

#[inline(always)]
pub fn ban_filter(word: u32) -> u64 {
    BAN_FILTER.get(word).copied().unwrap_or(0)
}

#[inline(always)]
pub fn longest_match(trie: &Trie, prefix: Prefix) -> Option<&Entry> {
    // SAFETY: a prefix is a length and then twenty bytes, as the key is.
    trie.get(unsafe { &*(&raw const prefix).cast::<lpm_trie::Key<[u32; 5]>>() })
}

#[inline(always)]
pub fn bucket_of(target: &Target) -> Option<&'static LiveBucket> {
    match target.budget {
        Target::KEYED => bucket(&target.key),
        index => budget(index as u32),
    }
}
