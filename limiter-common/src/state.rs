//! What the kernel program remembers between packets, and across reloads.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};

use crate::{meter::State, time::Moment};

/// An address's bytes as they are on the wire. IPv4 takes the first four, and the rest are zero.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(transparent)]
pub struct Address(pub [u64; 2]);

impl Address {
    #[inline(always)]
    pub fn v4(octets: [u8; 4]) -> Self {
        Self([u64::from(u32::from_le_bytes(octets)).to_le(), 0])
    }

    #[inline(always)]
    pub fn v6(octets: [u8; 16]) -> Self {
        bytemuck::cast(octets)
    }

    #[inline(always)]
    pub fn masked(self, mask: Self) -> Self {
        Self([self.0[0] & mask.0[0], self.0[1] & mask.0[1]])
    }

    /// An IPv4 address, or the /64 of an IPv6 one unless NAT64 puts many clients there.
    #[inline(always)]
    pub fn network(self) -> Self {
        if self.is_near_nat64() { self } else { Self([self.0[0], 0]) }
    }

    /// Whether an IPv6 address is in 64:ff9b::/32, which holds the prefixes of NAT64.
    #[inline(always)]
    pub fn is_near_nat64(self) -> bool {
        u64::from_le(self.0[0]) as u32 == u32::from_le_bytes([0, 0x64, 0xff, 0x9b])
    }

    /// The IPv4 client behind an address in 64:ff9b::/96, or in a /96 at the start of a /64 of
    /// 64:ff9b:1::/48.
    #[inline(always)]
    pub fn behind_nat64(self) -> Option<Self> {
        let [first, second] = self.0.map(u64::from_le);
        let is_well_known_or_local = first >> 32 == 0 || (first >> 32) as u16 == 1u16.swap_bytes();
        // With a shorter prefix, the client is further left and the address ends in zeros.
        let ends_in_client = second as u32 == 0 && second != 0;
        (self.is_near_nat64() && is_well_known_or_local && ends_in_client)
            .then_some(Self([(second >> 32).to_le(), 0]))
    }

    pub fn to_ip(self, family: Family) -> IpAddr {
        let octets: [u8; 16] = bytemuck::cast(self);
        let [a, b, c, d, ..] = octets;
        match family {
            Family::V6 => Ipv6Addr::from(octets).into(),
            _ => Ipv4Addr::new(a, b, c, d).into(),
        }
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::v4(address.octets()),
            IpAddr::V6(address) => Self::v6(address.octets()),
        }
    }
}

/// Kept apart from the address, so that an IPv6 packet cannot pose as an IPv4 source.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(transparent)]
pub struct Family(u32);

impl Family {
    pub const V4: Self = Self(0);
    pub const V6: Self = Self(1);
    /// The "address" is the digest of a header's value, or zero for a request without the header.
    pub const TEXT: Self = Self(3);

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    /// With no options or extension headers.
    #[inline(always)]
    pub fn ip_header_length(self) -> u32 {
        if self == Self::V4 { 20 } else { 40 }
    }

    /// For tables with an entry a family.
    #[inline(always)]
    pub fn index(self) -> usize {
        (self.0 & 1) as usize
    }
}

/// Names a rule's buckets. No id is given twice while they last, so a new rule meets no old state.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[repr(transparent)]
pub struct RuleId(pub u32);

impl RuleId {
    const QUIC: u32 = 1 << 30;

    /// A rule that counts connections keeps its buckets for QUIC under this id, apart from those for TCP.
    #[inline(always)]
    pub fn for_quic(self) -> Self {
        Self(self.0 | Self::QUIC)
    }

    #[inline(always)]
    pub fn is_for_quic(self) -> bool {
        self.0 >> 30 == 1
    }

    /// The rule's own id, for either kind of bucket.
    #[inline(always)]
    pub fn of_rule(self) -> Self {
        if self.is_for_quic() { Self(self.0 & !Self::QUIC) } else { self }
    }

    /// Tells the two kinds apart in a hash that has the rule's salt in place of its id. Zero for TCP.
    #[inline(always)]
    pub fn salt_of_kind(self) -> u64 {
        (self.0 & Self::QUIC).into()
    }
}

#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    pub address: Address,
    pub rule: RuleId,
    pub family: Family,
}

impl Key {
    pub const NOBODY: Self = Self { address: Address([0; 2]), rule: RuleId(0), family: Family::V4 };

    /// One address, whatever the rule.
    #[inline(always)]
    pub fn of_host(address: Address, family: Family) -> Self {
        Self { address, family, ..Self::NOBODY }
    }

    /// The key of an address under a rule whose prefix lengths are `masks`, by family.
    #[inline(always)]
    pub fn of_address(
        rule: RuleId,
        masks: &[Address; 2],
        address: Address,
        family: Family,
    ) -> Self {
        if family == Family::V6 && address.is_near_nat64() {
            core::hint::cold_path();
            if let Some(client) = address.behind_nat64() {
                return Self { address: client.masked(masks[0]), rule, family: Family::V4 };
            }
        }
        Self { address: address.masked(masks[family.index()]), rule, family }
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Bucket {
    pub state: State,
    /// When the key's latest refusal ends: the time of that refusal plus the rule's penalty, which may
    /// be zero. So the key is under a penalty while this is in the future. [`Moment::UNSET`] if the key
    /// was never refused. Without a penalty it may lag by half of the time that the bucket takes to fill.
    pub refusal_ends: Moment,
    /// Units admitted here that the fleet has not been told of.
    pub unsynced: u64,
}

impl Bucket {
    /// From about this moment on, it is as good as new under any meter.
    #[inline(always)]
    pub fn expires(&self) -> Moment {
        Moment(self.state.0).max(self.refusal_ends)
    }
}

/// A bucket that belongs to no key. It sits in an array, where nothing can evict it.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Budget<LiveBucket = Bucket> {
    pub bucket: LiveBucket,
    cache_line_padding: [u64; 5],
}

/// Two for every rule of two generations, which overlap during a reload.
pub const RULE_BUDGETS: u16 = 256;
/// For `reply_rate`.
pub const REPLY_BUDGET: u16 = RULE_BUDGETS;
/// With room for the agent's own after the rules'.
pub const BUDGETS: u32 = RULE_BUDGETS as u32 + 64;

/// Words that every CPU reads and that seldom change.
#[derive(Zeroable)]
#[repr(C)]
pub struct Signals<Word> {
    /// Part of every tag in the refusal cache, so changing it empties the cache.
    pub cache_epoch: Word,
    /// By family: all ones if it may have a ban or an allowance, and otherwise zero.
    pub has_listings: [Word; 2],
    /// Zero while there is no ban.
    pub has_bans: Word,
    /// The bits that stand for lists of banned ports.
    pub port_sets: Word,
    /// Changing it empties the [`Sketch`](crate::heavy::Sketch).
    pub sketch_epoch: Word,
    /// Until when Redis counts as within reach. The agent renews it with every exchange.
    pub fleet_lease_ends: Word,
    /// While the agent closes a banned client's connections: the fourth word of the TCP headers that it sends
    /// in that client's name, which no ban may drop. Otherwise zero.
    pub own_segments: Word,
    /// The length of the [`filter`](crate::filter), and whether it has every key of the table.
    pub filter_words: Word,
    pub is_filter_whole: Word,
}

/// How the table of buckets stands. It is pinned with them.
#[repr(C)]
pub struct Occupancy<Word> {
    /// The kernel sets it when a new key finds the table full. New keys then go on probation, and
    /// whatever room the agent makes is for those that use up their bucket.
    pub is_closed: Word,
    /// Zero until a key has gone on probation.
    pub has_probation: Word,
    /// How many times the agent has looked whether to make room.
    pub sweeps: Word,
    /// The [`Seeds`](crate::hash::Seeds) of the tags there.
    pub seeds: [Word; 7],
    /// In a cache line of its own, since every insertion writes it.
    pub keys: Word,
    /// Which of the [`latecomers`] is looked at next, when a drained key needs room.
    pub next_latecomer: Word,
}

/// How many more hash maps the agent may add when the table has to grow.
pub const EXTENSIONS: usize = 2;

/// How one of those stands. It is pinned with them.
#[repr(C)]
pub struct Extension<Word> {
    /// How many keys it may hold. Zero while it is absent, or takes no new keys.
    pub room: Word,
    pub keys: Word,
}

/// How many of the last keys to enter the table are remembered, as the first that may be evicted.
#[inline(always)]
pub fn latecomers(max_keys: u32) -> u32 {
    // It must cover the keys that are drained between two of the agent's sweeps, so a small table needs a larger share.
    (max_keys / 8).min(16_384).max(max_keys / 16) + 1
}

/// The keys in one set of the probation table.
pub const PROBATION_WAYS: usize = 8;

/// One set of the table for keys that find the main table full. It is pinned.
#[repr(C)]
pub struct ProbationSet<Word, LiveBucket> {
    /// A keyed hash of each key, or zero for an empty way.
    pub tags: [Word; PROBATION_WAYS],
    /// A new key replaces the one with the lowest rank.
    pub ranks: [Word; PROBATION_WAYS],
    pub buckets: [LiveBucket; PROBATION_WAYS],
}

crate::assert_size!(Key = 24, Bucket = 24, Budget = 64, Occupancy<u64> = 96, Extension<u64> = 16);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_that_ends_in_its_client_is_behind_nat64() {
        let address = |text: &str| Address::from(text.parse::<IpAddr>().unwrap());
        for translated in ["64:ff9b::192.0.2.7", "64:ff9b:1::192.0.2.7", "64:ff9b:1:a::192.0.2.7"] {
            assert_eq!(address(translated).behind_nat64(), Some(address("192.0.2.7")));
        }
        let others =
            ["64:ff9b:0:1::7", "64:ff9b:2::7", "64:ff9b::1:0:7", "64:ff9b:1:c000::", "::7"];
        assert_eq!(others.map(|text| address(text).behind_nat64()), [None; 5]);
    }
}
