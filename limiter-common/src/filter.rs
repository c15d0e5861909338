//! A Bloom filter of the keys in the table, with each key's bits in one word.
//!
//! Finding that the table lacks a key takes up to three cache misses in a row. A forged flood asks
//! nothing else, and this answers with one at most. The kernel sets bits, and the agent rebuilds it.

use crate::{
    hash::{SPREAD, Seeds, place},
    state::Key,
};

/// At this density about 3% of strangers are looked up in vain.
pub const KEYS_A_WORD: u32 = 8;

/// The index of the key's word in a filter of `words`, and its bits there.
#[inline(always)]
pub fn locate(seeds: &Seeds, key: &Key, words: u32) -> (u32, u64) {
    let hash = seeds.hash(key.address, key.family).wrapping_add(key.rule.0.into());
    let bits = hash.wrapping_mul(SPREAD);
    (place(hash, words), 1 << (bits >> 58) | 1 << (bits >> 52 & 63) | 1 << (bits >> 46 & 63))
}
