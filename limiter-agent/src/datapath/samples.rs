//! Reading the kernel's sample of the packets that it judges.

use anyhow::Result;
use limiter_common::sampling::{PacketSample, RING_BYTES};

use super::{
    declared::{Maps, PACKET_SAMPLES},
    maps::SharedMaps,
    sys::Ring,
};

pub struct PacketSamples(Ring<PacketSample>);

impl PacketSamples {
    pub(super) fn new(maps: &SharedMaps) -> Result<Self> {
        maps.open(PACKET_SAMPLES).map(Self)
    }

    /// Those since the last call. Take them ten times a second, or they get coarse in a flood.
    pub fn take(&mut self) -> Vec<PacketSample> {
        let mut samples = Vec::new();
        self.0.drain(RING_BYTES as usize / size_of::<PacketSample>(), |sample, _| {
            samples.push(sample)
        });
        samples
    }
}
