//! Keyed hashing for the tables that senders could otherwise aim at.

use bytemuck::{Pod, Zeroable};

use crate::state::{Address, Family};

/// 2^64 divided by the golden ratio: multiplying by it spreads any bits over the high ones.
pub const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Random odd multipliers. They last as long as the buckets do.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Seeds {
    pub address: [u64; 4],
    pub v6: u64,
    pub other: [u64; 2],
}

impl Seeds {
    #[inline(always)]
    pub fn hash(&self, Address([first, second]): Address, family: Family) -> u64 {
        // In 32-bit pieces, because differences in the top bits of whole words would cancel.
        let weigh = |word: u64, low: u64, high: u64| {
            u64::from(word as u32).wrapping_mul(low).wrapping_add((word >> 32).wrapping_mul(high))
        };
        let [a, b, c, d] = self.address;
        if family == Family::V4 {
            weigh(first, a, b)
        } else {
            weigh(first, a, b).wrapping_add(weigh(second, c, d)).wrapping_add(self.v6)
        }
    }

    /// Adds one more word to a hash.
    #[inline(always)]
    pub fn mix(&self, hash: u64, word: u64) -> u64 {
        (hash ^ word).wrapping_mul(self.other[0]).rotate_left(32)
    }
}

/// Nearby hashes come out far apart in the top bits.
#[inline(always)]
pub fn scatter(hash: u64) -> u64 {
    (hash ^ (hash >> 32)).wrapping_mul(SPREAD)
}

/// Where a hash belongs in a table of `len` entries.
#[inline(always)]
pub fn place(hash: u64, len: u32) -> u32 {
    (((scatter(hash) >> 32) * u64::from(len)) >> 32) as u32
}
