//! The Ethernet addresses whose frames this host takes on each interface. The limiter answers no others.
//!
//! A switch floods a frame to every port when it does not know where its destination is. An answer to a
//! neighbour's frame would be in the neighbour's name, and would reset or hijack its connection.

use bytemuck::{Pod, Zeroable};

/// The size of the map.
pub const MOST_RECEIVERS: u32 = 1 << 16;

/// An address on one interface. It is one word, which hashes fastest, so it has only 16 bits of the index.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Receiver(u64);

impl Receiver {
    #[inline(always)]
    pub fn new(interface: u32, [a, b, c, d, e, f]: [u8; 6]) -> Self {
        Self(u64::from_le_bytes([a, b, c, d, e, f, 0, 0]) | u64::from(interface) << 48)
    }

    /// The broadcast address, which every interface takes. An interface that has no such entry is one
    /// whose addresses the agent does not know, and every frame there may be answered.
    #[inline(always)]
    pub fn broadcast(interface: u32) -> Self {
        Self::new(interface, [0xff; 6])
    }
}
