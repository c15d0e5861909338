//! What the kernel program tells the agent about buckets that a fleet shares.
//!
//! The kernel counts what a key spends in its bucket's `unsynced` word, and sends a [`DirtyKey`] when
//! that word rises from zero. So the agent hears of each active key once until it collects the
//! word, however many packets the key sends.

use bytemuck::{Pod, Zeroable};

use crate::{command::Target, time::Moment};

/// Added to `unsynced` when a penalty starts, so that it is reported although nothing was spent.
pub const PENALTY_FLAG: u64 = 1 << 48;

/// The units in a bucket's `unsynced` word.
#[inline(always)]
pub fn units_in(unsynced: u64) -> u64 {
    unsynced % PENALTY_FLAG
}

pub const DIRTY_RING_BYTES: u32 = 4 << 20;

/// A key has spent something that the fleet does not know of.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct DirtyKey {
    pub target: Target,
    pub since: Moment,
    /// What the key's first packet cost, if this is that packet. Otherwise zero.
    pub first_units: u64,
}
crate::assert_size!(DirtyKey = 48);
