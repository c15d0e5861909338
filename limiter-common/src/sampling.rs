//! The sample of judged packets that the kernel sends to the agent, for `top` and the event log.
//!
//! Each sample says how many packets it stands for, so sums of samples are right on average at any load.

use bytemuck::{Pod, Zeroable};

use crate::{
    hash::scatter,
    state::{Address, Family, Key},
};

pub const RING_BYTES: u32 = 128 << 10;
/// With the ring's own header.
const RECORD_BYTES: u64 = size_of::<PacketSample>() as u64 + 8;

/// One packet, as one rule or list judged it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PacketSample {
    pub key: Key,
    pub source: Address,
    pub family: Family,
    /// How many frames it stands for.
    pub weight: u32,
    /// How many packets GRO has joined in this frame.
    pub packets: u32,
    pub source_port: u16,
    /// IP's number for TCP or UDP. Zero if the packet shows no port.
    pub protocol: u8,
    pub is_refused: u8,
}
crate::assert_size!(PacketSample = 56);

/// Chooses the packets of one CPU: every one while they are few, and then about one in 256.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sampler {
    /// How many go by before the next is taken.
    pub skip: u32,
    /// How many that one stands for.
    weight: u32,
    credit: u32,
    jiffy: u32,
}

impl Sampler {
    const CREDIT_A_JIFFY: u32 = 8;
    const MOST_CREDIT: u32 = 4096;
    /// After this many jiffies, those that went by were part of a flood that has ended.
    const STALE: u32 = 256;

    /// For the packet that finds `skip` at zero. Returns how many it stands for.
    #[inline(always)]
    pub fn take(&mut self, jiffy: u32, seed: u64) -> u32 {
        let elapsed = jiffy.wrapping_sub(self.jiffy).min(Self::MOST_CREDIT);
        let weight = if elapsed > Self::STALE { 1 } else { self.weight };
        let credit = (self.credit + elapsed * Self::CREDIT_A_JIFFY).min(Self::MOST_CREDIT);
        // At random, so that no sender's rhythm keeps it out of the sample.
        let skip = if credit > 0 { 0 } else { (scatter(scatter(seed)) >> 55) as u32 };
        *self = Self { skip, weight: skip + 1, credit: credit.saturating_sub(1), jiffy };
        weight
    }
}

/// Thins the samples of all CPUs out as the ring fills, so that it has room until the agent next reads it.
/// Returns the weight with which to send a sample of `weight`, or `None` to skip it.
#[inline(always)]
pub fn thin_out(weight: u32, backlog_bytes: u64, seed: u64) -> Option<u32> {
    // The first half of the ring takes every sample. Then the least weight doubles with each 48 records.
    let doublings = backlog_bytes.saturating_sub((RING_BYTES / 2).into()) / (48 * RECORD_BYTES);
    let least = 1u32 << (doublings % 32);
    let throw = (scatter(scatter(seed)) >> 24) as u32 & (least - 1);
    (throw < weight).then_some(weight.max(least))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinned_samples_fit_the_ring_and_still_add_up() {
        for (weight, samples) in [(1, 1000), (1, 300_000), (256, 300_000)] {
            let (mut backlog, mut sum) = (0, 0);
            for seed in 0..samples {
                if let Some(weight) = thin_out(weight, backlog, seed) {
                    (backlog, sum) = (backlog + RECORD_BYTES, sum + u64::from(weight));
                }
            }
            let packets = u64::from(weight) * samples;
            let error = if samples > 1000 { packets / 4 } else { 0 };
            assert!(
                backlog < RING_BYTES.into() && sum.abs_diff(packets) <= error,
                "{sum} for {packets}"
            );
        }
    }

    #[test]
    fn the_weights_of_a_sample_add_up_to_its_packets() {
        let (mut sampler, mut sum, mut taken) = (Sampler::zeroed(), 0, 0);
        for packet in 0..1_000_000 {
            match sampler.skip.checked_sub(1) {
                Some(skip) => sampler.skip = skip,
                None => {
                    (sum, taken) =
                        (sum + sampler.take(1000 + packet / 4000, packet.into()), taken + 1)
                }
            }
            assert!(packet >= 4096 || taken == packet + 1, "the first are all taken");
        }
        assert!(sum > 999_000 && sum <= 1_000_000 && taken < 12_000, "{sum} from {taken}");
    }
}
