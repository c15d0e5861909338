//! IPv4 and IPv6, up to the transport header.

use limiter_common::{
    settings::PacketKind,
    state::{Address, Family},
};
use network_types::ip::{IpProto, Ipv4Hdr, Ipv6Hdr};

use super::{
    packet::{Fragment, Packet, TCP, UDP, is_extension},
    reader::{Reader, give_up},
    transport::{self, Payload},
};
use crate::raw::bounds::opaque;

const FRAGMENT: u8 = IpProto::Ipv6Frag as u8;
const AUTHENTICATION: u8 = IpProto::Ah as u8;

const V4_MORE_FRAGMENTS: u16 = 0x2000;
const V4_FRAGMENT_OFFSET: u16 = 0x1fff;
const V6_MORE_FRAGMENTS: u16 = 0x0001;
const V6_FRAGMENT_OFFSET: u16 = 0xfff8;

/// `None` if the header is cut off or makes no sense, or if it takes a more thorough reader.
#[inline(always)]
pub fn v4<R: Reader>(reader: R, start: u32, packet: &mut Packet) -> Option<()> {
    let header: Ipv4Hdr = reader.read(start)?;
    let fragment =
        u16::from_ne_bytes(header.frags) & (V4_FRAGMENT_OFFSET | V4_MORE_FRAGMENTS).to_be();
    let is_plain = header.vihl == 0x45 && fragment == 0;
    if !is_plain && (!R::IS_THOROUGH || !(0x45..=0x4f).contains(&header.vihl)) {
        return give_up();
    }
    let length = match header.tot_len() {
        0 => oversized_length(reader, start)?,
        length => length.into(),
    };
    (packet.source, packet.destination) =
        (Address::v4(header.src_addr), Address::v4(header.dst_addr));
    begin::<R>(packet, Family::V4, length);
    let offset = start + if is_plain { Ipv4Hdr::LEN as u32 } else { header.ihl().into() };
    let mut payload = Payload::new(header.proto, start, offset, length, header.ttl);
    if fragment != 0 {
        let position = u32::from(u16::from_be(fragment) & V4_FRAGMENT_OFFSET) * 8;
        mark_fragment(packet, &mut payload, u16::from_ne_bytes(header.id).into(), position);
        packet.is_last_fragment = u16::from_be(fragment) & V4_MORE_FRAGMENTS == 0;
    }
    past_extensions(reader, Family::V4, packet, payload)
}

/// Like [`v4`].
#[inline(always)]
pub fn v6<R: Reader>(reader: R, start: u32, packet: &mut Packet) -> Option<()> {
    let header: Ipv6Hdr = reader.read(start)?;
    if header.version() != 6 {
        return give_up();
    }
    // Word by word, or the compiler copies the addresses through the stack.
    let words = |bytes| Address(Address::v6(bytes).0.map(opaque));
    (packet.source, packet.destination) = (words(header.src_addr), words(header.dst_addr));
    let length = match header.payload_len() {
        0 => oversized_length(reader, start)?,
        payload => Ipv6Hdr::LEN as u32 + u32::from(payload),
    };
    begin::<R>(packet, Family::V6, length);
    let offset = start + Ipv6Hdr::LEN as u32;
    let payload = Payload::new(header.next_hdr, start, offset, length, header.hop_limit);
    past_extensions(reader, Family::V6, packet, payload)
}

/// A quick reader finds the transport header or gives up, so it saves the stores that hide the port.
#[inline(always)]
fn begin<R: Reader>(packet: &mut Packet, family: Family, length: u32) {
    packet.begin(family, length);
    if R::IS_THOROUGH {
        packet.hide_port();
    }
}

/// Jumbograms and GRO frames over 64 KiB say that their length is zero.
#[inline(always)]
fn oversized_length(reader: impl Reader, start: u32) -> Option<u32> {
    core::hint::cold_path();
    reader.frame_length()?.checked_sub(start)
}

/// `payload` is the fragment's data, which belongs at `position` in its datagram.
#[inline(always)]
fn mark_fragment(packet: &mut Packet, payload: &mut Payload, id: u32, position: u32) {
    let length = payload.end.saturating_sub(payload.offset);
    packet.fragment =
        Fragment { id, end: (position + length).max(1), protocol: payload.protocol.into() };
    if position != 0 {
        (packet.kind, packet.datagram_length) =
            (PacketKind::LaterFragment, packet.length + position);
    } else {
        packet.datagram_length = u16::MAX.into();
        // Linux cuts a first fragment to a multiple of eight bytes, and the next one gives the rest.
        payload.end -= length % 8;
    }
}

/// Skips the extension headers, and reads the transport header. The port stays hidden if the chain of
/// headers is cut off or too long.
#[inline(always)]
fn past_extensions<R: Reader>(
    reader: R,
    family: Family,
    packet: &mut Packet,
    mut payload: Payload,
) -> Option<()> {
    // A quick reader cannot tell that a port is hidden, and leaves the packet to the thorough one.
    let hidden = R::IS_THOROUGH.then_some(());
    for _ in 0..R::MOST_EXTENSION_HEADERS {
        if packet.kind == PacketKind::LaterFragment || !is_extension(family, payload.protocol) {
            break;
        }
        let Some([next, length, high, low, id @ ..]) = payload.read::<[u8; 8]>(reader, 0) else {
            return hidden;
        };
        let header = core::mem::replace(&mut payload.protocol, next);
        payload.offset += match header {
            FRAGMENT => 8,
            AUTHENTICATION => (u32::from(length) + 2) * 4,
            _ => (u32::from(length) + 1) * 8,
        };
        let fragment = u16::from_be_bytes([high, low]) & (V6_FRAGMENT_OFFSET | V6_MORE_FRAGMENTS);
        if header == FRAGMENT && packet.is_fragment() {
            return hidden;
        } else if header == FRAGMENT && fragment != 0 {
            let position = (fragment & V6_FRAGMENT_OFFSET).into();
            mark_fragment(packet, &mut payload, u32::from_ne_bytes(id), position);
            packet.is_last_fragment = fragment & V6_MORE_FRAGMENTS == 0;
        }
    }
    let shown = match payload.protocol {
        _ if R::IS_THOROUGH && packet.kind == PacketKind::LaterFragment => Some(()),
        UDP => transport::udp(reader, packet, payload),
        TCP => transport::tcp(reader, packet, payload),
        protocol if R::MOST_VLAN_TAGS == 0 || is_extension(family, protocol) => give_up(),
        _ => transport::other(reader, packet, payload),
    };
    shown.or(hidden)
}
