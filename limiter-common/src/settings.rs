//! The part of a policy that is not one rule's. The kernel holds it read-only, so the verifier
//! removes the code of every feature that it leaves off.

use bytemuck::{NoUninit, Zeroable};

use crate::{
    http::Patterns,
    mark::Seeds,
    meter::Meter,
    ranges::Shape,
    rule::{MAX_GROUPS, MAX_RULES, Rule, RuleSet},
    state::Address,
    time::Span,
};

/// What matching needs to know of a packet, besides its addresses and port.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Zeroable)]
#[repr(u8)]
pub enum Kind {
    Udp = 0,
    /// A SYN without ACK, or a segment that shows its port and hides its flags.
    TcpOpening,
    Tcp,
    /// Its port is cut off, or behind too many headers.
    Hidden,
    UdpLaterFragment,
    TcpLaterFragment,
    /// A later fragment whose protocol is named only in the first.
    UnknownLaterFragment,
    /// Neither TCP nor UDP: only lists judge it.
    Other,
    /// Neighbour discovery or a path-MTU error: nothing judges it.
    Essential,
}

impl Kind {
    /// Rounded up to a power of two, so that the verifier can see that an index is in range.
    pub const TABLE_LEN: usize = 16;

    #[inline(always)]
    pub fn shows_port(self) -> bool {
        matches!(self, Self::Udp | Self::TcpOpening | Self::Tcp)
    }
}

#[derive(Clone, Copy, Debug, NoUninit, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub seeds: Seeds,
    /// The length of one of the kernel's `jiffies`.
    pub jiffy: Span,
    /// Zero turns marks off.
    pub mark_lines: u32,
    /// Bounds the verifier's work.
    pub rule_count: u32,
    /// A CPU voids the marks each time that it has added this many keys. Keys that were refused
    /// through marks then touch their buckets again, before the table can evict them.
    pub keys_per_mark_epoch: u32,
    /// Take the time from the [`Simulation`](crate::simulation::Simulation).
    pub simulated: bool,
    pub diagnostics: bool,
    pub has_lists: bool,
    pub lists_dry_run: bool,
    /// Every plain rule has `uniform_masks`.
    pub uniform_keys: bool,
    pub charges_bytes: bool,
    /// Keys may still be in an earlier agent's table.
    pub migrating: bool,
    /// There is a [`Queue`](crate::queue::Queue), or a simulation of one.
    pub holds: bool,
    /// Some rule answers what it refuses.
    pub answers: bool,
    /// Some rule shares its buckets with a fleet.
    pub shares: bool,
    pub padding: [u8; 2],
    pub uniform_masks: [Address; 2],
    /// The rules that depend on the source address.
    pub rules_by_source: RuleSet,
    pub rules_by_destination: RuleSet,
    /// The rules that count requests, which only the HTTP program applies.
    pub request_rules: RuleSet,
    /// The rules that drop single packets by their source, whatever their destination.
    pub plain_rules: RuleSet,
    /// By family.
    pub source_trees: [Shape; 2],
    pub destination_trees: [Shape; 2],
    /// The rules that judge each [`Kind`].
    pub rules_by_kind: [RuleSet; Kind::TABLE_LEN],
    /// What stands for each group in a key, by [`Slot`](crate::rule::Slot).
    pub group_keys: [u64; MAX_GROUPS],
    pub replies: Meter,
}
crate::assert_size!(Settings = 856);

/// All of a policy but its address ranges. It is one map, because each page that a packet touches
/// costs it more than a dozen instructions do.
#[derive(Zeroable)]
#[repr(C)]
pub struct Frozen {
    pub settings: Settings,
    /// By [`Slot`](crate::rule::Slot).
    pub rules: [Rule; MAX_RULES],
    /// The rules that name each destination port.
    pub ports: [RuleSet; 1 << u16::BITS],
    pub patterns: Patterns,
}
