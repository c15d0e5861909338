//! Handing a frame to the agent, to wait.

use core::mem::offset_of;

use bytemuck::Zeroable;
use limiter_common::{
    counters::{Failure, PerCpu},
    queue::{Held, LONGEST_FRAME, Ticket, weight},
    settings::Kind,
    state::Family,
};
use network_types::{tcp::TcpHdr, udp::UdpHdr};

use super::checksum::Sum;
use crate::{
    parse::{Packet, TCP, UDP},
    raw::{frame::Frame, maps, policy::settings, queue},
};

/// Whether a rule has delayed the packet in hand.
#[inline(always)]
pub fn is_due_later(cpu: &PerCpu) -> bool {
    settings().holds && cpu.hold_until.0 != 0
}

/// `tag` is a VLAN tag that is no longer in the frame. False if the agent has died.
#[inline(always)]
pub fn hold(
    frame: impl Frame,
    packet: &Packet,
    cpu: &mut PerCpu,
    ticket: Ticket,
    tag: [u8; 4],
) -> bool {
    if settings().simulated {
        maps::simulation().into_iter().for_each(|simulation| simulation.due = cpu.hold_until);
        return true;
    }
    let Some(queue) = queue::queue().filter(|queue| frame.mtu_of(queue.tap.get() as u32).is_some())
    else {
        cpu.totals.failures[Failure::NotHeld as usize] += u64::from(packet.segments);
        return false;
    };
    let held = Held {
        due: cpu.hold_until,
        ticket,
        interface: frame.interface(),
        length: frame.len(),
        tag,
        transport_offset: packet.transport_offset,
        payload_offset: packet.payload_offset,
        checksum_offset: unfinished_checksum(frame, packet).unwrap_or(0),
        segment_size: packet.segment_size,
        is_tcp: (packet.kind != Kind::Udp).into(),
        is_v6: (packet.family == Family::V6).into(),
        is_bare: packet.is_bare.into(),
        ..Held::zeroed()
    };
    // First, or the agent could count it out before it is counted in.
    queue.entered.fetch_add(weight(held.length));
    // A record's size must be a constant.
    let pushed = match held.length {
        ..=208 => queue::push::<208>(&held, frame),
        209..=1600 => queue::push::<1600>(&held, frame),
        1601..=9300 => queue::push::<9300>(&held, frame),
        _ => queue::push::<LONGEST_FRAME>(&held, frame),
    };
    if !pushed {
        queue.entered.fetch_add(weight(held.length).wrapping_neg());
        cpu.totals.failures[Failure::QueueFull as usize] += u64::from(packet.segments);
    }
    true
}

/// A sender on this host, or a guest, leaves only the pseudo-header's sum. Should a finished checksum
/// happen to equal that, completing it gives the same again.
#[inline(always)]
fn unfinished_checksum(frame: impl Frame, packet: &Packet) -> Option<u16> {
    let (protocol, offset) = match packet.kind {
        Kind::Udp => (UDP, offset_of!(UdpHdr, check) as u16),
        Kind::Tcp | Kind::TcpOpening => (TCP, offset_of!(TcpHdr, check) as u16),
        _ => return None,
    };
    let found = u16::from_ne_bytes(frame.copy(u32::from(packet.transport_offset + offset))?);
    let ip_header = packet.transport_offset.wrapping_sub(packet.network_offset);
    let length = packet.length.wrapping_sub(ip_header.into());
    let is_whole = packet.datagram_length == packet.length;
    let is_partial = is_whole && found == Sum::of_pseudo_header(packet, protocol, length).folded();
    (packet.segments > 1 || is_partial).then_some(offset)
}
