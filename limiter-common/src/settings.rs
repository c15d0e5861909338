//! The part of a policy that is not one rule's. The kernel holds it read-only, so the verifier
//! removes the code of every feature that it leaves off.

use bytemuck::{NoUninit, Zeroable};

use crate::{
    hash::Seeds,
    http::Patterns,
    meter::Meter,
    ranges::Shape,
    rule::{MAX_GROUPS, MAX_RULES, Rule, RuleSet},
    state::Address,
    time::Span,
};

/// What matching needs to know of a packet, besides its addresses and port.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Zeroable)]
#[repr(u8)]
pub enum PacketKind {
    Udp = 0,
    /// A UDP datagram that opens a QUIC connection, to a port on which some rule counts those.
    QuicInitial,
    /// A SYN without ACK, or a segment that shows its port and hides its flags.
    TcpOpening,
    Tcp,
    /// Any fragment but the first.
    LaterFragment,
    /// ICMP or ICMPv6 that the host can do without.
    Icmp,
    /// Of any other protocol: only lists judge it.
    Other,
    /// An ICMP error that path-MTU discovery needs.
    PathMtuError,
    /// Neighbour discovery, or the multicast reports that it relies on.
    OnLink,
    /// Its port is cut off, or behind too many headers.
    HiddenPort,
    /// Even its addresses are behind too many VLAN tags.
    HiddenSource,
    /// Its IP header is cut off or makes no sense, so it has no addresses and no port.
    Broken,
}

impl PacketKind {
    /// Rounded up to a power of two, so that the verifier can see that an index is in range.
    pub const TABLE_LEN: usize = 16;

    #[inline(always)]
    pub fn shows_port(self) -> bool {
        matches!(self, Self::Udp | Self::QuicInitial | Self::TcpOpening | Self::Tcp)
    }

    #[inline(always)]
    pub fn is_udp(self) -> bool {
        matches!(self, Self::Udp | Self::QuicInitial)
    }

    #[inline(always)]
    pub fn shows_source(self) -> bool {
        !matches!(self, Self::HiddenSource | Self::Broken)
    }

    #[inline(always)]
    pub fn is_unparsed(self) -> bool {
        self == Self::HiddenPort || !self.shows_source()
    }
}

#[derive(Clone, Copy, Debug, NoUninit, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub seeds: Seeds,
    /// The length of one of the kernel's `jiffies`.
    pub jiffy: Span,
    /// Part of the refusal cache's tags. New in each generation, so that no entry outlives its policy.
    pub cache_salt: u64,
    /// By family: the bits of a source that any list, rule or cached key looks at.
    pub cache_masks: [Address; 2],
    /// The rules whose refusals may be cached.
    pub cached_rules: RuleSet,
    pub cache_ways: u32,
    pub probation_sets: u32,
    pub max_keys: u32,
    /// Bounds the verifier's work.
    pub rule_count: u32,
    /// Take the time from the [`Simulation`](crate::simulation::Simulation).
    pub simulated: bool,
    pub diagnostics: bool,
    pub has_lists: bool,
    pub has_deny_list: bool,
    pub lists_dry_run: bool,
    /// Some rule counts bytes or requests.
    pub weighs_packets: bool,
    /// Keys may still be in an earlier agent's table.
    pub migrating: bool,
    /// There is a [`Queue`](crate::queue::Queue), or a simulation of one.
    pub holds: bool,
    /// Some rule answers what it refuses.
    pub answers: bool,
    /// Some rule shares its buckets with a fleet.
    pub shares: bool,
    /// Some rule answers DNS queries.
    pub truncates: bool,
    /// The programs that splice are attached too.
    pub splices: bool,
    pub padding: [u8; 2],
    /// Where this kernel's `struct mptcp_sock` has its `local_key`.
    pub mptcp_key_offset: u16,
    /// The rules that depend on the source address.
    pub rules_by_source: RuleSet,
    pub rules_by_destination: RuleSet,
    pub rules_by_source_port: RuleSet,
    pub rules_by_length: RuleSet,
    /// The rules that refuse all that they match.
    pub blocking_rules: RuleSet,
    /// They have a bucket for each source, which no fleet shares and which holds no packet.
    pub plain_rules: RuleSet,
    /// The rules that count QUIC's connections.
    pub quic_rules: RuleSet,
    /// The rules that count requests, which only the HTTP program applies.
    pub request_rules: RuleSet,
    /// The rules that challenge SYNs, and those of them that challenge every one.
    pub challenge_rules: RuleSet,
    pub always_challenge_rules: RuleSet,
    /// The rules under which a repeated SYN starts no penalty.
    pub repeat_rules: RuleSet,
    /// The rules that have a `max_open`, and those of them that have no rate.
    pub cap_rules: RuleSet,
    pub rateless_rules: RuleSet,
    /// The rules that have a `prefer`.
    pub preferring_rules: RuleSet,
    /// By family: the rules that have a bucket for each network.
    pub network_rules: [RuleSet; 2],
    /// The rules that are concerned with a later fragment of each protocol.
    pub tcp_rules: RuleSet,
    pub udp_rules: RuleSet,
    pub icmp_rules: RuleSet,
    /// The rules that are no dry run.
    pub enforcing_rules: RuleSet,
    /// The rules that judge every fragment, and those that charge the first for all their bytes.
    pub fragment_rules: RuleSet,
    pub datagram_rules: RuleSet,
    /// By family.
    pub source_trees: [Shape; 2],
    pub destination_trees: [Shape; 2],
    /// The rules that judge each [`PacketKind`].
    pub rules_by_kind: [RuleSet; PacketKind::TABLE_LEN],
    /// What stands for each group in a key, by [`Slot`](crate::rule::Slot).
    pub group_keys: [u64; MAX_GROUPS],
    pub replies: Meter,
    pub orphan_fragments: Meter,
    pub exempt_icmp: Meter,
    pub all_exempt_icmp: Meter,
}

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
