//! What the kernel program and the agent tell each other about buckets that a fleet shares.
//!
//! The kernel counts what a key spends in its bucket's `unsettled` word, and leaves a [`Note`] when
//! that word rises from zero. So the agent hears of each active key once until it collects the
//! word, however many packets the key sends.

use bytemuck::{NoUninit, Pod, Zeroable};

use crate::{
    meter::{Meter, State},
    order::Target,
    time::{Moment, Span, TICKS_PER_NANOSECOND},
};

/// Whether a rule's buckets are the fleet's, and if so what it does while Redis is out of reach.
#[derive(Clone, Copy, Debug, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(u8)]
pub enum Sharing {
    Never,
    OrLimitLocally,
    OrPass,
    OrRefuse,
}

/// How far apart two nodes may place the same event: two rounds of settling.
pub const SLACK: Span = Span(40_000_000 * TICKS_PER_NANOSECOND);

/// Added to `unsettled` when a penalty starts, so that it is reported although nothing was spent.
pub const PENALTY_FLAG: u64 = 1 << 48;

/// The units in a bucket's `unsettled` word.
#[inline(always)]
pub fn units_in(unsettled: u64) -> u64 {
    unsettled % PENALTY_FLAG
}

pub const NOTE_RING_BYTES: u32 = 4 << 20;

/// A key has spent something that the fleet does not know of.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Note {
    pub target: Target,
    pub moment: Moment,
    /// What the key's first packet cost, if this is that packet. Otherwise zero.
    pub first_units: u64,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Step(u64);

impl Step {
    /// Empties `unsettled`, and answers with what it held and with the rest of the bucket.
    pub const COLLECT: Self = Self(1);
    /// Folds the fleet's state into the bucket, which it makes if need be.
    pub const RAISE: Self = Self(2);
    /// The answer to a `RAISE` that made the bucket.
    pub const MADE: Self = Self(3);
    /// The answer to a `RAISE` that could not make the bucket.
    pub const FAILED: Self = Self(4);
}

/// One step on one bucket. The kernel writes its answer in the same place.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Settlement {
    pub step: Step,
    pub target: Target,
    pub meter: Meter,
    pub state: State,
    pub penalty_ends: Moment,
    pub unsettled: u64,
}

/// As many as fit in the page that a test run is given.
pub const MAX_SETTLEMENTS: usize = 32;

crate::assert_size!(Note = 48, Settlement = 104);
