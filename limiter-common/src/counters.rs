//! What each CPU counts.

use bytemuck::{Pod, Zeroable};

use crate::{
    heavy::HeavyKeys,
    mark::Reach,
    rule::MAX_RULES,
    time::{Moment, Span},
};

/// What a rule made of a packet.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(u32)]
pub enum Verdict {
    Passed,
    Delayed,
    Dropped,
    Rejected,
    WouldRefuse,
}

impl Verdict {
    pub const ALL: [Self; 5] =
        [Self::Passed, Self::Delayed, Self::Dropped, Self::Rejected, Self::WouldRefuse];

    /// Dry runs included.
    #[inline(always)]
    pub fn is_refusal(self) -> bool {
        !matches!(self, Self::Passed | Self::Delayed)
    }
}

/// Something that the kernel program could not do.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(u32)]
pub enum Failure {
    /// A key got no bucket, so its packet passed.
    BucketInsert,
    /// A packet that had to wait was refused.
    QueueFull,
    /// A packet that had to wait passed at once, for want of an agent.
    NotHeld,
    /// A reply could not be made, so the packet was dropped.
    Reply,
    /// The agent is too far behind to be told what a key of a `cluster` rule has spent.
    NotShared,
}

impl Failure {
    pub const ALL: [Self; 5] =
        [Self::BucketInsert, Self::QueueFull, Self::NotHeld, Self::Reply, Self::NotShared];
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Traffic {
    pub packets: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(u32)]
pub enum List {
    Allow,
    Deny,
    Ban,
}

impl List {
    pub const ALL: [Self; 3] = [Self::Allow, Self::Deny, Self::Ban];
}

/// Nothing but `u64` counts, so that sums need not know the fields.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Totals {
    pub seen: u64,
    pub keys_added: u64,
    pub lists: [u64; List::ALL.len()],
    pub failures: [u64; Failure::ALL.len()],
}

/// By [`Verdict`].
pub type RuleTraffic = [Traffic; Verdict::ALL.len()];

/// One CPU's counters and private notes, behind one lookup.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PerCpu {
    pub reach: Reach,
    /// When the packet in hand is due, once a rule has delayed it. Otherwise zero.
    pub hold_until: Moment,
    /// How many keys have tried to get into `heavy` in this jiffy.
    pub challenges: u64,
    pub challenges_jiffy: u64,
    pub totals: Totals,
    /// By [`Slot`](crate::rule::Slot).
    pub rules: [RuleTraffic; MAX_RULES],
    pub heavy: HeavyKeys,
    pub keys_in_mark_epoch: u64,
    pub quiet_until: Moment,
    /// How long the request in hand must wait, once a rule that responds has refused it.
    pub retry_after: Span,
}
crate::assert_size!(Traffic = 16, PerCpu = size_of::<Totals>() + 25_680);
