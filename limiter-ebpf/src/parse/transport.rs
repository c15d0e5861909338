//! TCP, UDP, and the ICMP messages that a host cannot do without.

use core::mem::offset_of;

use limiter_common::{settings::Kind, state::Family};
use network_types::{ip::IpProto, tcp::TcpHdr, udp::UdpHdr};

use super::{Packet, Reader};
use crate::raw::frame::Wire;

pub const TCP: u8 = IpProto::Tcp as u8;
pub const UDP: u8 = IpProto::Udp as u8;
pub const ICMP: u8 = IpProto::Icmp as u8;
pub const ICMPV6: u8 = IpProto::Ipv6Icmp as u8;

/// Of the two bytes that end with the flags.
const TCP_FLAGS_OFFSET: u32 = 12;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

const LARGEST_DATAGRAM: u32 = u16::MAX as u32;

/// What follows the headers read so far.
#[derive(Clone, Copy)]
pub struct Payload {
    pub protocol: u8,
    pub packet_start: u32,
    pub offset: u32,
    /// More fragments follow.
    pub continues: bool,
}

impl Payload {
    /// Reads only within the IP packet, so that a frame's padding cannot pose as a port.
    #[inline(always)]
    pub fn read<T: Wire>(&self, reader: impl Reader, packet: &Packet, at: u32) -> Option<T> {
        let offset = self.offset + at;
        if offset + size_of::<T>() as u32 > self.packet_start + packet.length {
            return None;
        }
        reader.read(offset)
    }

    #[inline(always)]
    fn showing(&self, packet: Packet, port: [u8; 2], kind: Kind, header_length: u32) -> Packet {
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
pub fn tcp(reader: impl Reader, mut packet: Packet, payload: Payload) -> Packet {
    if payload.continues {
        // Unlike UDP, TCP does not say how much is to come.
        packet.datagram_length = LARGEST_DATAGRAM;
    }
    let Some(port) = payload.read(reader, &packet, offset_of!(TcpHdr, dest) as u32) else {
        return packet;
    };
    let (kind, header_length) = match payload.read::<[u8; 2]>(reader, &packet, TCP_FLAGS_OFFSET) {
        Some([words, flags]) => (kind_of_tcp(flags), u32::from(words >> 4) * 4),
        None if reader.is_thorough() => (Kind::TcpOpening, 0),
        None => return packet,
    };
    payload.showing(packet, port, kind, header_length)
}

#[inline(always)]
pub fn udp(reader: impl Reader, mut packet: Packet, payload: Payload) -> Packet {
    let Some(port) = payload.read(reader, &packet, offset_of!(UdpHdr, dst) as u32) else {
        return packet;
    };
    if payload.continues {
        let Some(header) = payload.read::<UdpHdr>(reader, &packet, 0) else { return packet };
        let whole = payload.offset - payload.packet_start + u32::from(header.len());
        packet.datagram_length = packet.length.max(whole);
    }
    payload.showing(packet, port, Kind::Udp, UdpHdr::LEN as u32)
}

#[inline(always)]
pub fn other(reader: impl Reader, packet: Packet, payload: Payload) -> Packet {
    const FRAGMENTATION_NEEDED: [u8; 2] = [3, 4];
    const PACKET_TOO_BIG: u8 = 2;

    let essential = match (packet.family, payload.protocol, payload.read(reader, &packet, 0)) {
        (Family::V4, ICMP, Some(FRAGMENTATION_NEEDED)) => true,
        // 130 to 137 and 143 are neighbour discovery and the multicast reports that it relies on.
        (Family::V6, ICMPV6, Some([PACKET_TOO_BIG | 130..=137 | 143, _])) => true,
        (_, _, None) if !reader.is_thorough() => return packet,
        _ => false,
    };
    Packet { kind: if essential { Kind::Essential } else { Kind::Other }, ..packet }
}

#[inline(always)]
pub fn kind_of_tcp(flags: u8) -> Kind {
    if flags & (SYN | ACK) == SYN { Kind::TcpOpening } else { Kind::Tcp }
}
