//! The memory that each CPU judges packets in. It is in a map, because a whole chain of calls has only
//! 512 bytes of stack. No stage gets all of it: each is given the parts that it needs.

use bytemuck::Zeroable;
use limiter_common::counters::Counters;

use super::{cache::CpuCache, rules::Admission, usual::Failures};
use crate::{
    facts::Facts,
    features::conn_limit::Visit,
    raw::per_cpu::{Borrowable, PerCpu},
    shared::maps::define,
    wire::draft::Draft,
};

limiter_common::context_map!(define);

#[derive(Zeroable)]
#[repr(C)]
pub struct Context {
    /// First, where the agent reads them. They and the cache last from one packet to the next.
    pub counters: Counters,
    /// Where a reply is composed.
    pub draft: Draft,
    /// The working memory of `max_open`.
    pub visit: Visit,
    /// What the rules have granted the packet so far.
    pub admission: Admission,
    pub failures: Failures,
    pub facts: Facts,
    pub cache: CpuCache,
}

/// Linux allows a per-CPU value 32 KiB. A third of that stays free for later features.
const _: () = assert!(size_of::<Borrowable<Context>>() <= (32 << 10) * 2 / 3);
