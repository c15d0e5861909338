//! The keys that one CPU refuses most, in a small table of its own.
//!
//! A key in the table is counted exactly. A key outside it wears down the weakest entry of its set,
//! with a chance that falls as that entry's count grows, and takes its place at zero. So counts are
//! lower bounds, and a crowd of light keys cannot push out a heavy one.

use bytemuck::{Pod, Zeroable};

use crate::{
    hash::{Seeds, place},
    state::Key,
};

pub const SETS: usize = 128;
pub const WAYS: usize = 4;

/// Where a key's tally would be, and how it is known there.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Spot {
    pub set: u32,
    pub tag: u32,
}

impl Spot {
    #[inline(always)]
    pub fn of(key: &Key, seeds: &Seeds) -> Self {
        let address = seeds.hash(key.address, key.family);
        // The set is by the address alone, so that it is fetched while the rule is.
        let tag = ((address >> 32) as u32).wrapping_add(key.rule.0);
        Self { set: place(address, SETS as u32), tag }
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Tally {
    pub tag: u32,
    /// The low bits of `jiffies` at the last refusal.
    pub last: u32,
    pub refused: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct HeavyKeys {
    /// How many keys have tried to get in during one jiffy, and which jiffy that is.
    pub contenders: u32,
    pub jiffy: u32,
    pub tallies: [[Tally; WAYS]; SETS],
    /// Apart from the tallies, so that a refusal touches one cache line.
    pub keys: [[Key; WAYS]; SETS],
}

impl HeavyKeys {
    pub fn iter(&self) -> impl Iterator<Item = (Key, u64)> {
        let entries = self.keys.as_flattened().iter().zip(self.tallies.as_flattened());
        entries.map(|(key, tally)| (*key, tally.refused)).filter(|&(_, refused)| refused > 0)
    }
}
