//! What each CPU counts.

use bytemuck::{Pod, Zeroable};

use crate::{
    heavy::{Sketch, Tallies},
    rule::MAX_RULES,
    sampling::Sampler,
    state::RuleId,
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
    /// A SYN got a cookie. Only a rule that challenges has this.
    Challenged,
}

impl Verdict {
    pub const ALL: [Self; 6] = [
        Self::Passed,
        Self::Delayed,
        Self::Dropped,
        Self::Rejected,
        Self::WouldRefuse,
        Self::Challenged,
    ];

    /// Dry runs included.
    #[inline(always)]
    pub fn is_refusal(self) -> bool {
        !matches!(self, Self::Passed | Self::Delayed | Self::Challenged)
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
    /// A key on probation was forgotten before its bucket could refill.
    TableFull,
    /// A completed handshake was refused, for want of room for its splice.
    SplicesFull,
    /// An open connection found the table full, so the cap leaves it out.
    NotCounted,
    /// As either of the last two, although the table had room: another CPU held a lock, or memory was short.
    Contended,
}

impl Failure {
    pub const ALL: [Self; 9] = [
        Self::BucketInsert,
        Self::QueueFull,
        Self::NotHeld,
        Self::Reply,
        Self::NotShared,
        Self::TableFull,
        Self::SplicesFull,
        Self::NotCounted,
        Self::Contended,
    ];
}

/// A packet that was not treated as the lists and rules alone would have it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(u32)]
pub enum Exception {
    /// It passed without meeting `deny`, a ban or a rule for ICMP, because the host needs it.
    ExemptIcmp,
    /// The parser gave up on it, so it was taken at its worst.
    Unparsed,
    /// It was dropped because the first fragment of its datagram was.
    RefusedFragment,
    /// It was dropped because its source has too many fragments waiting for their first.
    OrphanFragment,
    /// The end of a request's head was out of sight, so its key may have been.
    UnseenHeader,
}

impl Exception {
    pub const ALL: [Self; 5] = [
        Self::ExemptIcmp,
        Self::Unparsed,
        Self::RefusedFragment,
        Self::OrphanFragment,
        Self::UnseenHeader,
    ];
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

    /// What stands for a rule in the keys by which its sources are counted. No rule has it.
    #[inline(always)]
    pub fn id(self) -> RuleId {
        RuleId(!(self as u32))
    }

    pub fn with_id(id: RuleId) -> Option<Self> {
        Self::ALL.into_iter().find(|list| list.id() == id)
    }
}

/// How a segment to the port of a rule that counts requests begins.
#[derive(Clone, Copy)]
pub enum Opening {
    /// With a usual method of HTTP/1.
    Readable,
    /// With a TLS handshake record (RFC 8446, section 5.1), or HTTP/2's preface (RFC 9113, section 3.4).
    Unreadable,
}

impl Opening {
    #[inline(always)]
    pub fn of(start: [u8; 4]) -> Option<Self> {
        const METHODS: [&[u8; 4]; 7] =
            [b"GET ", b"HEAD", b"POST", b"PUT ", b"PATC", b"DELE", b"OPTI"];
        let is = |text: &[u8; 4]| u32::from_ne_bytes(*text) == u32::from_ne_bytes(start);
        match start {
            [22, 3, 0..=3, _] => Some(Self::Unreadable),
            _ if is(b"PRI ") => Some(Self::Unreadable),
            _ => METHODS.into_iter().any(is).then_some(Self::Readable),
        }
    }
}

/// Nothing but `u64` counts, so that sums need not know the fields.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Totals {
    pub seen: u64,
    /// Keys that went on probation.
    pub probationers: u64,
    /// Drained keys there that found no room in the table. Each counts once between two sweeps.
    pub unplaced: u64,
    pub lists: [u64; List::ALL.len()],
    pub exceptions: [u64; Exception::ALL.len()],
    pub failures: [u64; Failure::ALL.len()],
}

/// By [`Verdict`].
pub type RuleTraffic = [Traffic; Verdict::ALL.len()];

/// One CPU's. They are the first field of its context in the kernel, where the agent reads them.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Counters {
    pub sampler: Sampler,
    pub totals: Totals,
    /// By [`Slot`](crate::rule::Slot).
    pub rules: [RuleTraffic; MAX_RULES],
    /// Of the keys that are refused most.
    pub heavy: Tallies,
    /// By slot: the cookies that came back.
    pub handshakes: [u64; MAX_RULES],
    /// By slot, and by [`Opening`].
    pub openings: [[u64; 2]; MAX_RULES],
    /// By slot: the packets of preferred sources that were admitted, and that were refused.
    pub preferred: [[u64; 2]; MAX_RULES],
    pub outsiders: Sketch,
}

impl Counters {
    #[inline(always)]
    pub fn fail(&mut self, failure: Failure, count: impl Into<u64>) {
        self.totals.failures[failure as usize] += count.into();
    }
}
