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

    /// For tables with an entry a family.
    #[inline(always)]
    pub fn index(self) -> usize {
        (self.0 & 1) as usize
    }
}

/// Names a rule's buckets. An id is never used again, so a new rule meets no old state.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[repr(transparent)]
pub struct RuleId(pub u32);

#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    pub address: Address,
    pub rule: RuleId,
    pub family: Family,
}

impl Key {
    pub const NOBODY: Self = Self { address: Address([0; 2]), rule: RuleId(0), family: Family::V4 };
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Bucket {
    pub state: State,
    pub penalty_ends: Moment,
    /// Units admitted here that the fleet has not been told of.
    pub unsettled: u64,
}

/// A bucket that belongs to no key. It sits in an array, where nothing can evict it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Budget {
    pub bucket: Bucket,
    cache_line_padding: [u64; 5],
}

/// Two for every rule of two generations, which overlap during a reload.
pub const RULE_BUDGETS: u16 = 4 * crate::rule::MAX_RULES as u16;
/// For `reply_rate`.
pub const REPLY_BUDGET: u16 = RULE_BUDGETS;
/// With room for the agent's own after the rules'.
pub const BUDGETS: u32 = RULE_BUDGETS as u32 + 64;

/// Words that every CPU reads and that seldom change.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Signals {
    /// Part of every mark's tag, so changing it voids them all.
    pub mark_epoch: u64,
    /// Zero while there is no ban or allowance.
    pub has_bans: u64,
    /// Until when Redis counts as within reach. The agent renews it with every exchange.
    pub fleet_lease_ends: Moment,
}

crate::assert_size!(Key = 24, Bucket = 24, Budget = 64, Signals = 24);
