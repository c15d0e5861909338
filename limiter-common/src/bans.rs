//! Bans and allowances. They change one at a time, so they live in tries and not in a policy.

use bytemuck::{Pod, Zeroable};

use crate::{
    rule::Slot,
    state::{Address, Family},
    time::Moment,
};

/// In each of the two lists.
pub const MOST_ENTRIES: u32 = 1_000_000;

/// The different lists of ports that bans can name. A table by port has a bit for each.
pub const PORT_SETS: usize = 64;

/// A trie's key. The family is the start of every prefix.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Prefix {
    pub bits: u32,
    /// For a ban from some ports, its upper half says which.
    pub family: Family,
    pub address: Address,
}

/// The length of the table that says which lists of banned ports contain each port.
pub const PORT_INDEXES: u32 = 2 << u16::BITS;

/// A port's place in that table.
#[inline(always)]
pub fn port_index(port: u16, is_udp: bool) -> u32 {
    u32::from(is_udp) << u16::BITS | u32::from(port)
}

/// The words of a [`Prefix`] after its length, which is how aya wants a trie's key.
pub type TrieKey = [u32; 5];

/// Gives the whole key of a trie, as the `bpf` system call wants it.
pub trait TrieData {
    type WithLength;
}

impl TrieData for TrieKey {
    type WithLength = Prefix;
}

impl Prefix {
    pub const FAMILY_BITS: u32 = 32;

    #[inline(always)]
    pub fn new(address: Address, family: Family, length: u32) -> Self {
        Self { bits: Self::FAMILY_BITS + length, family, address }
    }

    /// For a ban from the ports that have the bit of `set`.
    #[inline(always)]
    pub fn in_set(self, set: Slot) -> Self {
        let tagged = bytemuck::cast::<_, u32>(self.family) | (set.index() as u32 + 1) << 16;
        Self { family: bytemuck::cast(tagged), ..self }
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TrieValue {
    /// The kernel checks this itself, so that an entry ends on time without an agent.
    pub ends: Moment,
    /// Of its own [`Prefix`], which a lookup does not give.
    pub bits: u64,
}
crate::assert_size!(Prefix = 24, TrieValue = 16);

/// A bit for each [`region`] that holds an entry. Most packets stop here, short of the tries.
pub const FILTER_WORDS: u32 = (1 << u16::BITS) / u64::BITS;

/// Where the sixteen bits that are an address's region start. IPv6's first sixteen hardly vary.
#[inline(always)]
pub fn region_offset(family: Family) -> u32 {
    if family == Family::V4 { 0 } else { u16::BITS }
}

#[inline(always)]
pub fn region(address: Address, family: Family) -> u16 {
    ((u64::from_le(address.0[0]) >> region_offset(family)) as u16).swap_bytes()
}
