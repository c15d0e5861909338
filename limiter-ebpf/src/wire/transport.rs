//! TCP, UDP, and the ICMP messages that a host cannot do without.

use core::mem::offset_of;

use limiter_common::{settings::PacketKind, state::Family};
use network_types::{tcp::TcpHdr, udp::UdpHdr};

use super::{
    packet::{ICMP, ICMPV6, Packet},
    reader::Reader,
    segment::{ACK, SYN},
};
use crate::raw::frame::Wire;

/// Of the two bytes that end with the flags.
const TCP_FLAGS_OFFSET: u32 = 12;

/// What follows the headers read so far. Its offsets are in the frame.
#[derive(Clone, Copy)]
pub struct Payload {
    pub protocol: u8,
    pub offset: u32,
    pub end: u32,
    packet_start: u32,
    hop_limit: u8,
}

impl Payload {
    #[inline(always)]
    pub fn new(protocol: u8, packet_start: u32, offset: u32, length: u32, hop_limit: u8) -> Self {
        Self { protocol, offset, end: packet_start + length, packet_start, hop_limit }
    }

    /// Reads only within the IP packet, so that a frame's padding cannot pose as a port.
    #[inline(always)]
    pub fn read<T: Wire>(&self, reader: impl Reader, at: u32) -> Option<T> {
        let offset = self.offset + at;
        if offset + size_of::<T>() as u32 > self.end {
            return None;
        }
        reader.read(offset)
    }

    #[inline(always)]
    fn showing(
        &self,
        packet: Packet,
        port: [u8; 2],
        kind: PacketKind,
        header_length: u32,
    ) -> Packet {
        Packet {
            network_offset: self.packet_start as u16,
            transport_offset: self.offset as u16,
            payload_offset: (self.offset + header_length) as u16,
            port: u16::from_be_bytes(port),
            kind,
            ..packet
        }
    }
}

#[inline(always)]
pub fn tcp<R: Reader>(reader: R, packet: Packet, payload: Payload) -> Packet {
    let (kind, header_length) = match payload.read::<[u8; 2]>(reader, TCP_FLAGS_OFFSET) {
        Some([words, flags]) => {
            let kind =
                if flags & (SYN | ACK) == SYN { PacketKind::TcpOpening } else { PacketKind::Tcp };
            (kind, u32::from(words >> 4) * 4)
        }
        None if R::IS_THOROUGH => (PacketKind::TcpOpening, 0),
        None => return packet,
    };
    match payload.read(reader, offset_of!(TcpHdr, dest) as u32) {
        Some(port) => payload.showing(packet, port, kind, header_length),
        None => packet,
    }
}

#[inline(always)]
pub fn udp(reader: impl Reader, mut packet: Packet, payload: Payload) -> Packet {
    let Some(port) = payload.read(reader, offset_of!(UdpHdr, dst) as u32) else { return packet };
    if packet.is_fragment()
        && let Some(header) = payload.read::<UdpHdr>(reader, 0)
        && let end = payload.offset + u32::from(header.len())
        // A length that ends in this fragment is a lie, and to IPv6 zero means all that comes.
        && end > payload.end
    {
        packet.datagram_length = packet.length.max(end - payload.packet_start);
    }
    payload.showing(packet, port, PacketKind::Udp, UdpHdr::LEN as u32)
}

#[inline(always)]
pub fn other<R: Reader>(reader: R, packet: Packet, payload: Payload) -> Packet {
    const FRAGMENTATION_NEEDED: [u8; 2] = [3, 4];
    const PACKET_TOO_BIG: u8 = 2;

    let [first, second] = packet.source.0;
    let is_link_local = u64::from_be(first) >> 54 == 0xfe80 >> 6 || first | second == 0;
    let kind = match (packet.family, payload.protocol, payload.read(reader, 0)) {
        (_, _, None) if !R::IS_THOROUGH => return packet,
        _ if packet.is_fragment() => PacketKind::Other,
        (Family::V4, ICMP, Some(FRAGMENTATION_NEEDED))
        | (Family::V6, ICMPV6, Some([PACKET_TOO_BIG, _])) => PacketKind::PathMtuError,
        // Neighbour discovery and multicast listener discovery, where Linux would accept them.
        (Family::V6, ICMPV6, Some([133..=137, _])) if payload.hop_limit == u8::MAX => {
            PacketKind::OnLink
        }
        (Family::V6, ICMPV6, Some([130..=132 | 143, _]))
            if payload.hop_limit == 1 && is_link_local =>
        {
            PacketKind::OnLink
        }
        _ => PacketKind::Other,
    };
    const ICMP_LENGTH: u32 = 8;
    payload.showing(packet, [0; 2], kind, ICMP_LENGTH)
}
