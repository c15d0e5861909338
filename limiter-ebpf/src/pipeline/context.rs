//! The memory that each CPU judges packets in. It is in a map, because a whole chain of calls has only
//! 512 bytes of stack. No stage gets all of it: each is given the parts that it needs.

use bytemuck::Zeroable;
use limiter_common::{
    counters::{Counters, SCRATCH_BYTES},
    maps::Borrowable,
};

use super::{cache::CpuCache, rules::Admission};
use crate::{
    facts::Facts,
    features::conn_limit::Visit,
    raw::{atomic::Word, per_cpu::PerCpu},
    shared::maps::define,
    wire::draft::Draft,
};

limiter_common::context_map!(define);

#[derive(Zeroable)]
#[repr(C)]
pub struct Context {
    /// Where a reply is composed.
    pub draft: Draft,
    /// The working memory of `max_open`.
    pub visit: Visit,
    /// What the rules have granted the packet so far.
    pub admission: Admission,
    pub facts: Facts,
    /// This and the counters last from one packet to the next.
    pub cache: CpuCache,
    /// Last, where the agent finds them.
    pub counters: Counters,
}

/// If this fails, the error gives the new value for `SCRATCH_BYTES`.
const _: [(); SCRATCH_BYTES] = [(); core::mem::offset_of!(Context, counters)];

/// Linux allows a per-CPU value 32 KiB. A third of that stays free for later features.
const _: () = assert!(size_of::<Borrowable<Word, Context>>() <= (32 << 10) * 2 / 3);
