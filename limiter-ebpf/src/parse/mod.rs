//! From a frame to the one [`Packet`] that every later step works on.
//!
//! The parser is written once and compiled twice. [`Quick`] reads common packets in place. Whatever
//! it cannot see through goes to [`Thorough`], which reads any buffer and follows longer chains.
//! [`plain`] is a short cut for the packets of which floods are made.

mod ip;
mod link;
pub mod plain;
mod transport;

use bytemuck::Zeroable;
use limiter_common::{
    settings::Kind,
    state::{Address, Family},
};

pub use self::{
    link::Framing,
    transport::{ICMP, ICMPV6, TCP, UDP},
};
use crate::raw::frame::{Frame, Wire};

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Packet {
    pub source: Address,
    pub destination: Address,
    pub family: Family,
    /// Of the IP packet, by its header.
    pub length: u32,
    /// For a first fragment, the length after reassembly. Otherwise `length`.
    pub datagram_length: u32,
    /// How many packets on the wire this stands for.
    pub segments: u32,
    /// Where the IP header, the transport header and the payload start in the frame. The last two are
    /// known only if `kind` shows a port.
    pub network_offset: u16,
    pub transport_offset: u16,
    pub payload_offset: u16,
    /// The destination port, if `kind` shows one.
    pub port: u16,
    /// The payload of each packet that was merged into this one. Zero if none were.
    pub segment_size: u16,
    pub kind: Kind,
    /// The frame has no link header.
    pub is_bare: bool,
}

impl Packet {
    /// Of the IP and transport headers together.
    #[inline(always)]
    pub fn header_length(&self) -> u32 {
        self.payload_offset.wrapping_sub(self.network_offset).into()
    }

    /// Of a whole merged frame too.
    #[inline(always)]
    pub fn payload_length(&self) -> u32 {
        self.length.saturating_sub(self.segments.wrapping_mul(self.header_length()))
    }

    /// Accounts for a merged frame as the packets that it was on the wire.
    #[inline(always)]
    pub fn unmerge(&mut self, segment_size: u32) {
        let payload = self.payload_length();
        if segment_size > 0 && payload > segment_size {
            self.segments = payload.div_ceil(segment_size);
            self.segment_size = segment_size as u16;
            self.length += (self.segments - 1) * self.header_length();
            self.datagram_length = self.datagram_length.max(self.length);
        }
    }
}

pub trait Reader: Copy {
    const MOST_VLAN_TAGS: u32;
    const MOST_EXTENSION_HEADERS: u32;

    fn read<T: Wire>(self, offset: u32) -> Option<T>;

    /// The frame's length, if this reader may ask for it.
    fn frame_length(self) -> Option<u32>;

    /// Whether a failed read means that the bytes are not there at all.
    #[inline(always)]
    fn is_thorough(self) -> bool {
        Self::MOST_EXTENSION_HEADERS > 0
    }
}

#[derive(Clone, Copy)]
pub struct Quick<F>(pub F);

impl<F: Frame> Reader for Quick<F> {
    const MOST_VLAN_TAGS: u32 = 2;
    const MOST_EXTENSION_HEADERS: u32 = 0;

    #[inline(always)]
    fn read<T: Wire>(self, offset: u32) -> Option<T> {
        self.0.peek(offset)
    }

    #[inline(always)]
    fn frame_length(self) -> Option<u32> {
        None
    }
}

#[derive(Clone, Copy)]
pub struct Thorough<F>(pub F);

impl<F: Frame> Reader for Thorough<F> {
    const MOST_VLAN_TAGS: u32 = 16;
    const MOST_EXTENSION_HEADERS: u32 = 8;

    #[inline(always)]
    fn read<T: Wire>(self, offset: u32) -> Option<T> {
        self.0.copy(offset)
    }

    #[inline(always)]
    fn frame_length(self) -> Option<u32> {
        Some(self.0.len())
    }
}

/// Hands the packet to `then`, which is compiled once for each family. `None` for anything that is
/// not IP, or that the reader cannot see through.
#[inline(always)]
pub fn packet<T>(
    reader: impl Reader,
    framing: Framing,
    then: impl FnOnce(Packet) -> T,
) -> Option<T> {
    let then = #[inline(always)]
    |packet| then(Packet { is_bare: framing == Framing::Ip, ..packet });
    let clear = |packet: &Packet| packet.kind != Kind::Hidden || reader.is_thorough();
    let (payload, offset) = match framing {
        Framing::Ethernet => link::ethernet(reader)?,
        Framing::Ip => (link::bare(reader)?, 0),
    };
    match payload {
        link::Payload::Ipv4 => Some(then(ip::v4(reader, offset).filter(clear)?)),
        link::Payload::Ipv6 => Some(then(ip::v6(reader, offset).filter(clear)?)),
        // Linux strips any number of priority tags, so there may be a real packet in there.
        link::Payload::MoreTags => {
            let hidden = Packet { kind: Kind::Hidden, segments: 1, ..Packet::zeroed() };
            Some(then(Some(hidden).filter(clear)?))
        }
    }
}
