//! IPv4 and IPv6, up to the transport header.

use bytemuck::Zeroable;
use limiter_common::{
    settings::Kind,
    state::{Address, Family},
};
use network_types::ip::{IpProto, Ipv4Hdr, Ipv6Hdr};

use super::{
    Packet, Reader,
    transport::{self, Payload, TCP, UDP},
};

const HOP_BY_HOP: u8 = IpProto::HopOpt as u8;
const ROUTING: u8 = IpProto::Ipv6Route as u8;
const FRAGMENT: u8 = IpProto::Ipv6Frag as u8;
const AUTHENTICATION: u8 = IpProto::Ah as u8;
const DESTINATION_OPTIONS: u8 = IpProto::Ipv6Opts as u8;

const V4_MORE_FRAGMENTS: u16 = 0x2000;
const V4_FRAGMENT_OFFSET: u16 = 0x1fff;
const V6_MORE_FRAGMENTS: u16 = 0x0001;
const V6_FRAGMENT_OFFSET: u16 = 0xfff8;

#[inline(always)]
pub fn v4(reader: impl Reader, start: u32) -> Option<Packet> {
    let header: Ipv4Hdr = reader.read(start)?;
    let header_length = u32::from(header.ihl());
    if header.version() != 4 || header_length < Ipv4Hdr::LEN as u32 {
        return None;
    }
    let fragment = u16::from_be_bytes(header.frags);
    let plain = header_length == Ipv4Hdr::LEN as u32
        && fragment & (V4_FRAGMENT_OFFSET | V4_MORE_FRAGMENTS) == 0;
    if !plain && !reader.is_thorough() {
        return None;
    }
    let length = match header.tot_len() {
        0 => oversized_length(reader, start)?,
        length => length.into(),
    };
    let packet =
        between(Family::V4, Address::v4(header.src_addr), Address::v4(header.dst_addr), length);
    if fragment & V4_FRAGMENT_OFFSET != 0 {
        return Some(later_fragment(packet, header.proto));
    }
    let payload = Payload {
        protocol: header.proto,
        packet_start: start,
        offset: start + header_length,
        continues: fragment & V4_MORE_FRAGMENTS != 0,
    };
    Some(past_extensions(reader, packet, payload))
}

#[inline(always)]
pub fn v6(reader: impl Reader, start: u32) -> Option<Packet> {
    let header: Ipv6Hdr = reader.read(start)?;
    if header.version() != 6 {
        return None;
    }
    let length = match header.payload_len() {
        0 => oversized_length(reader, start)?,
        payload => Ipv6Hdr::LEN as u32 + u32::from(payload),
    };
    let packet =
        between(Family::V6, Address::v6(header.src_addr), Address::v6(header.dst_addr), length);
    let offset = start + Ipv6Hdr::LEN as u32;
    let payload =
        Payload { protocol: header.next_hdr, packet_start: start, offset, continues: false };
    Some(past_extensions(reader, packet, payload))
}

/// Jumbograms and merged frames over 64 KiB say that their length is zero.
#[inline(always)]
fn oversized_length(reader: impl Reader, start: u32) -> Option<u32> {
    reader.frame_length()?.checked_sub(start)
}

#[inline(always)]
fn between(family: Family, source: Address, destination: Address, length: u32) -> Packet {
    Packet {
        source,
        destination,
        family,
        length,
        datagram_length: length,
        segments: 1,
        kind: Kind::Hidden,
        ..Packet::zeroed()
    }
}

#[inline(always)]
fn is_extension(family: Family, protocol: u8) -> bool {
    match protocol {
        AUTHENTICATION => true,
        HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS => family == Family::V6,
        _ => false,
    }
}

#[inline(always)]
fn later_fragment(packet: Packet, protocol: u8) -> Packet {
    let kind = match protocol {
        TCP => Kind::TcpLaterFragment,
        UDP => Kind::UdpLaterFragment,
        _ if is_extension(packet.family, protocol) => Kind::UnknownLaterFragment,
        _ => Kind::Other,
    };
    Packet { kind, ..packet }
}

/// The packet stays hidden if its chain of headers is cut off or too long.
#[inline(always)]
fn past_extensions<R: Reader>(reader: R, packet: Packet, mut payload: Payload) -> Packet {
    for _ in 0..R::MOST_EXTENSION_HEADERS {
        if !is_extension(packet.family, payload.protocol) {
            break;
        }
        let Some([next, length, high, low]) = payload.read::<[u8; 4]>(reader, &packet, 0) else {
            return packet;
        };
        payload.offset += match payload.protocol {
            FRAGMENT => {
                let fragment = u16::from_be_bytes([high, low]);
                if fragment & V6_FRAGMENT_OFFSET != 0 {
                    return later_fragment(packet, next);
                }
                payload.continues |= fragment & V6_MORE_FRAGMENTS != 0;
                8
            }
            AUTHENTICATION => (u32::from(length) + 2) * 4,
            _ => (u32::from(length) + 1) * 8,
        };
        payload.protocol = next;
    }
    match payload.protocol {
        TCP => transport::tcp(reader, packet, payload),
        UDP => transport::udp(reader, packet, payload),
        protocol if is_extension(packet.family, protocol) => packet,
        _ => transport::other(reader, packet, payload),
    }
}
