//! TCP, UDP, and the ICMP messages that a host cannot do without.

use limiter_common::{settings::PacketKind, state::Family};
use network_types::udp::UdpHdr;

use super::{
    packet::{ICMP, ICMPV6, Packet},
    reader::{Reader, give_up},
    segment::{ACK, SYN},
};
use crate::raw::frame::Wire;

/// Where a TCP header has its length, which the flags follow.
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
            return give_up();
        }
        reader.read(offset)
    }

    #[inline(always)]
    fn show(&self, packet: &mut Packet, kind: PacketKind, header_length: u32) -> Option<()> {
        (packet.network_offset, packet.transport_offset) =
            (self.packet_start as u16, self.offset as u16);
        (packet.payload_offset, packet.kind) = ((self.offset + header_length) as u16, kind);
        packet.segment_size = 0;
        Some(())
    }

    /// TCP and UDP headers both start with the ports.
    #[inline(always)]
    fn read_ports(&self, reader: impl Reader) -> Option<[u32; 4]> {
        self.read(reader, 0).map(|ports| [u32::from_ne_bytes(ports), 0, 0, 0])
    }
}

/// `None` if the ports cannot be read. The header is that of RFC 9293, section 3.1.
#[inline(always)]
pub fn tcp<R: Reader>(reader: R, packet: &mut Packet, payload: Payload) -> Option<()> {
    let (transport, length_and_flags) = match payload.read::<[u8; 16]>(reader, 0) {
        Some(start @ [.., length, flags, _, _]) => (bytemuck::cast(start), Some([length, flags])),
        None => match payload.read_ports(reader) {
            Some(ports) if R::IS_THOROUGH => (ports, payload.read(reader, TCP_FLAGS_OFFSET)),
            _ => return None,
        },
    };
    packet.transport = transport;
    // A segment that hides its flags might open a connection, so it counts as one that does.
    let [length, flags] = length_and_flags.unwrap_or([0, SYN]);
    let kind = if flags & (SYN | ACK) == SYN { PacketKind::TcpOpening } else { PacketKind::Tcp };
    payload.show(packet, kind, u32::from(length >> 4) * 4)
}

/// `None` if the ports cannot be read.
#[inline(always)]
pub fn udp<R: Reader>(reader: R, packet: &mut Packet, payload: Payload) -> Option<()> {
    packet.transport = payload.read_ports(reader)?;
    if R::IS_THOROUGH
        && packet.is_fragment()
        && let Some(header) = payload.read::<UdpHdr>(reader, 0)
        && let end = payload.offset + u32::from(header.len())
        // A length that ends in this fragment is false. In IPv6, zero means "all that follows".
        && end > payload.end
    {
        packet.datagram_length = packet.length.max(end - payload.packet_start);
    }
    payload.show(packet, PacketKind::Udp, UdpHdr::LEN as u32)
}

#[inline(always)]
pub fn other<R: Reader>(reader: R, packet: &mut Packet, payload: Payload) -> Option<()> {
    const FRAGMENTATION_NEEDED: [u8; 2] = [3, 4];
    const PACKET_TOO_BIG: u8 = 2;

    let [first, second] = packet.source.0;
    let is_link_local = u64::from_be(first) >> 54 == 0xfe80 >> 6 || first | second == 0;
    let kind = match (packet.family, payload.protocol, payload.read(reader, 0)) {
        (_, _, None) if !R::IS_THOROUGH => return None,
        (Family::V4, ICMP, _) | (Family::V6, ICMPV6, _) if packet.is_fragment() => PacketKind::Icmp,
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
        (Family::V4, ICMP, _) | (Family::V6, ICMPV6, _) => PacketKind::Icmp,
        _ => PacketKind::Other,
    };
    packet.transport = [0; 4];
    const ICMP_LENGTH: u32 = 8;
    payload.show(packet, kind, ICMP_LENGTH)
}
