//! The buckets of `per_network`: one for each IPv4 /24 or IPv6 /48 under each rule.
//!
//! They are in a small set-associative table, where a new network replaces the one that owes least. That loses
//! next to nothing. A network's tokens come back 256 times as fast as a source's, so of 262,144 sources that
//! each owe a token, only about 1,000 have a network that owes anything.

use crate::{
    hash::{Seeds, place},
    meter::Meter,
    state::{Address, Family, Key},
};

/// By family.
pub const PREFIX_LENGTHS: [u8; 2] = [24, 48];

pub const SETS: u32 = 2048;
pub const WAYS: usize = 4;

/// One cache line. Each way is a network's tag, and then its [`State`](crate::meter::State).
pub type NetworkSet<Word> = [[Word; 2]; WAYS];

/// The tag of a way that is changing hands. Every network's tag is odd.
pub const CHANGING: u64 = 2;

#[inline(always)]
pub fn network_of(address: Address, family: Family) -> Address {
    let bytes = if family == Family::V4 { PREFIX_LENGTHS[0] } else { PREFIX_LENGTHS[1] } / 8;
    address.masked(Address([((1u64 << (8 * bytes)) - 1).to_le(), 0]))
}

/// The set and the tag of the network that holds `key`. `salt` is the rule's, and `meter` that of its
/// networks. So a network starts afresh when its limit changes.
#[inline(always)]
pub fn locate(seeds: &Seeds, key: &Key, salt: u64, meter: &Meter) -> (u32, u64) {
    let network = seeds.hash(network_of(key.address, key.family), key.family);
    let hash = network
        .wrapping_add(salt)
        .wrapping_add(meter.capacity() << 1 ^ key.rule.salt_of_kind() << 32);
    (place(hash, SETS), hash | 1)
}
