//! The keys that one CPU refuses most, in a small table of its own.
//!
//! A key in the table is counted exactly. A key outside it wears down the weakest entry of its set,
//! with a chance that falls as that entry's count grows, and takes its place at zero. So counts are
//! lower bounds, and a crowd of light keys cannot push out a heavy one.

use bytemuck::{Pod, Zeroable};

use crate::state::Key;

pub const SETS: usize = 128;
pub const WAYS: usize = 4;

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
    pub tallies: [[Tally; WAYS]; SETS],
    /// Apart from the tallies, so that a refusal touches one cache line.
    pub keys: [[Key; WAYS]; SETS],
}
crate::assert_size!(HeavyKeys = 20_480);

impl HeavyKeys {
    pub fn iter(&self) -> impl Iterator<Item = (Key, u64)> {
        let entries = self.keys.as_flattened().iter().zip(self.tallies.as_flattened());
        entries.map(|(key, tally)| (*key, tally.refused)).filter(|&(_, refused)| refused > 0)
    }
}
