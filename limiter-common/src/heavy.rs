//! The keys that one CPU refuses most, in a small table of its own.
//!
//! A key in the table is counted exactly. A key outside it wears down the weakest entry of its set,
//! with a chance that falls as that entry's count grows, and takes its place at zero. So counts are
//! lower bounds, and a crowd of light keys cannot push out a heavy one.

use bytemuck::{Pod, Zeroable};

use crate::{
    hash::{Seeds, place, scatter},
    state::Key,
};

pub const SETS: usize = 128;
pub const WAYS: usize = 4;

/// Where a key's tally would be, and how it is known there.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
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
    /// The low bits of `jiffies` at its last packet.
    pub last: u32,
    pub packets: u64,
}

/// The counts of the table.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Tallies {
    /// How many keys have tried to get in during one jiffy, and which jiffy that is.
    pub contenders: u32,
    pub jiffy: u32,
    pub sets: [[Tally; WAYS]; SETS],
}

/// The [`Key`] of each [`Tally`]. They are in a map of their own, because only a key that
/// enters the table touches them.
pub type HeavyKeys<Word> = [[[Word; 3]; WAYS]; SETS];

impl Tallies {
    /// Each key with its packets. The two maps are not read in one instant, so this leaves out a tally
    /// whose key was replaced in between.
    pub fn with_keys(
        &self,
        keys: &HeavyKeys<u64>,
        seeds: &Seeds,
    ) -> impl Iterator<Item = (Key, u64)> {
        let keys = keys.as_flattened().iter().map(|&words| bytemuck::cast::<_, Key>(words));
        keys.zip(self.sets.as_flattened())
            .filter(|(key, tally)| tally.packets > 0 && Spot::of(key, seeds).tag == tally.tag)
            .map(|(key, tally)| (key, tally.packets))
    }
}

/// Estimates how many different keys were refused while outside the table, from the highest hash in each
/// register. The error is about 6%. Each register has its epoch above its hash.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sketch([u64; 256]);

impl Sketch {
    #[inline(always)]
    pub fn add(&mut self, tag: u32, epoch: u64) {
        let hash = scatter(scatter(tag.into()));
        let register = &mut self.0[(hash >> 56) as usize];
        *register = (*register).max(epoch << 32 | (hash >> 24) & 0xffff_ffff);
    }

    pub fn merge(mut self, other: &Self) -> Self {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own = other.max(*own));
        self
    }

    pub fn estimate(&self, epoch: u64) -> u64 {
        let (mut used, mut gaps) = (0.0, 0.0);
        for register in self.0 {
            let hash = if register >> 32 == epoch { register as u32 } else { 0 };
            used += f64::from(hash > 0);
            gaps += 1.0 - f64::from(hash) / (1u64 << 32) as f64;
        }
        (used * self.0.len() as f64 / gaps + 0.5) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sketch_counts_different_keys_of_one_epoch() {
        let mut sketch = Sketch::zeroed();
        for (epoch, keys) in [(1, 1_000_000), (2, 10), (3, 3000), (4, 0)] {
            (0..2 * keys)
                .for_each(|number: u32| sketch.add((number / 2 + 1).wrapping_mul(77_003), epoch));
            let estimate = sketch.estimate(epoch);
            assert!(estimate.abs_diff(keys.into()) <= u64::from(keys) / 5, "{estimate} for {keys}");
        }
    }
}
