//! Making a refused packet into a TCP reset or an ICMP port-unreachable.

use bytemuck::{cast_slice, cast_slice_mut};
use limiter_common::{
    counters::{Failure, PerCpu},
    settings::Kind,
    state::{Address, Family},
};
use network_types::udp::UdpHdr;

use super::{
    Draft,
    checksum::Sum,
    segment::{RST, Segment},
};
use crate::{
    charge,
    parse::{ICMP, ICMPV6, Packet},
    raw::{maps, rewrite::Rewrite},
};

const ICMP_LENGTH: u32 = 8;

/// False if the packet is not to be answered, or could not be.
#[inline(always)]
pub fn reject(frame: impl Rewrite, packet: &Packet, cpu: &mut PerCpu) -> bool {
    let Some(draft) = answerable(frame, packet) else { return false };
    let replaced = if packet.kind == Kind::Udp {
        let quoted = packet.header_length();
        if quoted > packet.length || quoted as usize > size_of_val(&draft.quote) {
            return false;
        }
        if !charge::admits_reply() {
            return false;
        }
        port_unreachable(frame, packet, draft, quoted)
    } else {
        let refused = Segment::read(frame, packet).filter(|segment| segment.flags & RST == 0);
        let Some(refused) = refused.filter(|_| charge::admits_reply()) else { return false };
        let length = refused.reset(packet).write(draft, packet);
        draft.replace(frame, packet, length, 0).is_some()
    };
    cpu.totals.failures[Failure::Reply as usize] += u64::from(!replaced);
    replaced
}

/// A draft addressed to the sender, if the packet went from one host to one host.
#[inline(always)]
pub fn answerable(frame: impl Rewrite, packet: &Packet) -> Option<&'static mut Draft> {
    let draft = maps::draft()?;
    let is_personal = packet.kind.shows_port()
        && is_one_host(packet.source, packet.family)
        && is_one_host(packet.destination, packet.family);
    (is_personal && draft.address_to_sender(frame, packet)).then_some(draft)
}

/// A subnet's broadcast address cannot be told from here, but goes to every station.
#[inline(always)]
fn is_one_host(address: Address, family: Family) -> bool {
    let first_byte = address.0[0].to_ne_bytes()[0];
    let first_of_groups = if family == Family::V4 { 224 } else { 0xff };
    first_byte < first_of_groups && address.0[0] | address.0[1] != 0
}

/// Quotes the IP and UDP headers, which is all that the sender needs to find its socket.
#[inline(always)]
fn port_unreachable(frame: impl Rewrite, packet: &Packet, draft: &mut Draft, quoted: u32) -> bool {
    const { assert!(UdpHdr::LEN == 8, "ICMP asks for eight bytes past the IP header") };
    draft.quote = [0; _];
    if !frame.load(packet.network_offset.into(), quoted, cast_slice_mut(&mut draft.quote)) {
        return false;
    }
    let length = ICMP_LENGTH + quoted;
    let (protocol, kind_and_code, pseudo_header) = if packet.family == Family::V4 {
        (ICMP, [3, 3, 0, 0], Sum::default())
    } else {
        (ICMPV6, [1, 4, 0, 0], Sum::of_pseudo_header(packet, ICMPV6, length))
    };
    let start = u32::from_ne_bytes(kind_and_code);
    let sum = Sum::of(&[start]) + Sum::of(&draft.quote) + pseudo_header;
    (draft.transport[0], draft.transport[1]) = (start | sum.in_second_half(), 0);
    draft.enclose(packet, protocol, length);
    let data = draft.replace(frame, packet, ICMP_LENGTH, quoted);
    data.is_some_and(|offset| frame.store(offset, quoted, cast_slice(&draft.quote)))
}
