//! What makes a leaky bucket more than a token bucket: an admitted packet may wait, with the agent.

use core::mem::offset_of;

use aya_ebpf::{
    bindings::BPF_RB_AVAIL_DATA,
    macros::map,
    maps::{Array, RingBuf},
};
use bytemuck::{Zeroable, bytes_of};
use limiter_common::{
    counters::{Failure, Verdict as RuleVerdict},
    meter::State,
    queue::{Held, LONGEST_FRAME, MOST_BYTES, Queue, RING_BYTES, Ticket, weight},
    rule::Rule,
    settings::PacketKind,
    state::Family,
    time::{Moment, Span},
};
use network_types::{tcp::TcpHdr, udp::UdpHdr};

use super::{
    context::{Context, Hook},
    count, ticket,
    verdict::Verdict,
};
use crate::{
    clock,
    policy::settings,
    raw::{atomic::Word, frame::Frame, global::global_fn, maps::MAPPABLE},
    wire::{
        checksum::Sum,
        packet::{Packet, TCP, UDP},
    },
};

#[map]
static QUEUE: Array<Queue<Word>> = Array::with_max_entries(1, MAPPABLE);
/// The agent sizes it once a rule needs it.
#[map]
static HELD: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Each CPU may be about to add a frame.
const RING_RESERVE: u64 = 16 * LONGEST_FRAME as u64;

#[inline(always)]
fn is_leaky(rule: &Rule) -> bool {
    settings().holds && rule.holds
}

/// `None` without an agent to release the packets.
#[inline(always)]
fn attended_queue(now: Moment) -> Option<&'static Queue<Word>> {
    QUEUE.get(0).filter(|queue| now < Moment(queue.lease_ends.get()))
}

#[inline(always)]
fn bytes_in_ring() -> u64 {
    HELD.query(BPF_RB_AVAIL_DATA.into())
}

/// Asked before the charge, so that this refusal costs the key nothing.
#[inline(always)]
pub fn lacks_room(rule: &Rule, state: State, units: u32, now: Moment) -> bool {
    let would_wait =
        is_leaky(rule) && Moment(state.0) > now && rule.meter.admits(state, units, now);
    would_wait
        && attended_queue(now).is_some_and(|queue| {
            let left = queue.left.get();
            queue.entered.get().wrapping_sub(left) >= MOST_BYTES
                || bytes_in_ring() >= u64::from(RING_BYTES) - RING_RESERVE
        })
}

/// Whether an admitted packet passes or must wait. `before` is its bucket's state ahead of the charge.
#[inline(always)]
pub fn delay(rule: &Rule, before: State, backlog: Span, context: &mut Context) -> RuleVerdict {
    if !is_leaky(rule) {
        return RuleVerdict::Passed;
    }
    let waits = match attended_queue(context.now) {
        _ if settings().simulated => backlog > Span::ZERO,
        Some(queue) => backlog > Span::ZERO || would_overtake(queue, rule, before),
        None if backlog > Span::ZERO => {
            context.counters.fail(Failure::NotHeld, context.packet.segments);
            false
        }
        None => false,
    };
    if !waits {
        return RuleVerdict::Passed;
    }
    context.delayed |= context.rules.only_first();
    context.due = context.due.max(context.now + backlog);
    RuleVerdict::Delayed
}

/// Whether the agent is so late that the key's last packet may still be with it.
#[inline(always)]
fn would_overtake(queue: &Queue<Word>, rule: &Rule, before: State) -> bool {
    // In the reverse of the order in which the agent changes them.
    let in_ring = if bytes_in_ring() > 0 { queue.drained_at.get() } else { u64::MAX };
    let earliest_unreleased = in_ring.min(queue.next_due.get());
    let last_was_due = before.0.saturating_sub(rule.meter.longest_wait(1).0);
    last_was_due != 0 && last_was_due >= earliest_unreleased
}

#[inline(always)]
pub fn hold_if_delayed(hook: Hook<impl Frame>, verdict: Verdict, context: &mut Context) -> Verdict {
    if !settings().holds || context.delayed.is_empty() {
        return verdict;
    }
    let (ruling, verdict) = match verdict {
        Verdict::Undecided => {
            match hold(hook.frame, context, ticket::of(hook, &context.packet).0) {
                Verdict::Held => (RuleVerdict::Delayed, Verdict::Held),
                Verdict::Undecided => (RuleVerdict::Passed, Verdict::Undecided),
                _ => (RuleVerdict::Dropped, Verdict::Refused),
            }
        }
        // A later rule has refused it, and counts that itself.
        _ => (RuleVerdict::Delayed, verdict),
    };
    count::delay(ruling, context);
    verdict
}

global_fn!(
    /// Leaves the packet undecided if the agent has died.
    fn hold(frame: impl Frame, context: &mut Context, ticket: u64) -> Verdict {
        if let Some(simulation) = clock::simulation() {
            simulation.due.set(context.due.0);
            return Verdict::Held;
        }
        let packet = &context.packet;
        let queue = QUEUE.get(0).filter(|queue| frame.mtu_of(queue.tap.get() as u32).is_some());
        let Some(queue) = queue else {
            context.counters.fail(Failure::NotHeld, packet.segments);
            return Verdict::Undecided;
        };
        let held = Held {
            due: context.due,
            ticket: Ticket(ticket),
            interface: frame.interface(),
            length: frame.len(),
            tag: frame.stripped_tag(),
            transport_offset: packet.transport_offset,
            payload_offset: packet.payload_offset,
            checksum_offset: unfinished_checksum(frame, packet).unwrap_or(0),
            segment_size: packet.segment_size,
            is_tcp: (packet.kind != PacketKind::Udp).into(),
            is_v6: (packet.family == Family::V6).into(),
            is_l3: packet.is_l3.into(),
            ..Held::zeroed()
        };
        // First, or the agent could count it out before it is counted in.
        queue.entered.fetch_add(weight(held.length));
        // A record's size must be a constant.
        let is_pushed = match held.length {
            ..=208 => push::<208>(&held, frame),
            209..=1600 => push::<1600>(&held, frame),
            1601..=9300 => push::<9300>(&held, frame),
            _ => push::<LONGEST_FRAME>(&held, frame),
        };
        if is_pushed {
            return Verdict::Held;
        }
        queue.entered.fetch_add(weight(held.length).wrapping_neg());
        context.counters.fail(Failure::QueueFull, packet.segments);
        Verdict::Refused
    }
);

#[inline(always)]
fn push<const ROOM: usize>(held: &Held, frame: impl Frame) -> bool {
    let Some(mut record) = HELD.reserve_bytes(size_of::<Held>() + ROOM, 0) else { return false };
    let (head, body) = record.split_at_mut(size_of::<Held>());
    head.copy_from_slice(bytes_of(held));
    let is_copied = frame.load(0, held.length, body);
    if is_copied {
        record.submit(0);
    } else {
        record.discard(0);
    }
    is_copied
}

/// A sender on this host, or a guest, leaves only the pseudo-header's sum. Should a finished checksum
/// happen to equal that, completing it gives the same again.
#[inline(always)]
fn unfinished_checksum(frame: impl Frame, packet: &Packet) -> Option<u16> {
    let (protocol, offset) = match packet.kind {
        PacketKind::Udp => (UDP, offset_of!(UdpHdr, check) as u16),
        PacketKind::Tcp | PacketKind::TcpOpening => (TCP, offset_of!(TcpHdr, check) as u16),
        _ => return None,
    };
    let found = u16::from_ne_bytes(frame.copy(u32::from(packet.transport_offset + offset))?);
    let ip_header = packet.transport_offset.wrapping_sub(packet.network_offset);
    let length = packet.length.wrapping_sub(ip_header.into());
    let is_partial =
        !packet.is_fragment() && found == Sum::of_pseudo_header(packet, protocol, length).folded();
    (packet.segments > 1 || is_partial).then_some(offset)
}
