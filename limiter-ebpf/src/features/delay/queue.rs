//! What makes a leaky bucket more than a token bucket: an admitted packet may wait, with the agent.
//!
//! Ordering: the ring orders the frames, and the kernel reads its backlog before what follows. On arm64,
//! [`would_overtake`] may pair a new `drained_at` with an old `next_due`. One packet that is due then
//! passes ahead of an earlier one, and none is lost. The queue's other words each stand alone.

use core::mem::offset_of;

use bytemuck::{NoUninit, Zeroable};
use limiter_common::{
    counters::{Counters, Failure, Verdict as RuleVerdict},
    meter::State,
    queue::{Held, LONGEST_FRAME, MOST_BYTES, Queue, RING_BYTES, Ticket, weight},
    rule::{Rule, RuleSet},
    settings::PacketKind,
    state::Family,
    time::{Moment, Span},
};
use network_types::{tcp::TcpHdr, udp::UdpHdr};

use super::ticket;
use crate::{
    facts::Facts,
    raw::{atomic::Word, bounds::opaque, frame::Frame, global::global_fn},
    shared::{
        clock,
        maps::{HELD, QUEUE},
        policy::{self, RuleRef, settings},
    },
    stats::count,
    verdict::{Ruling, Verdict},
    wire::{
        checksum::Sum,
        hook::Hook,
        packet::{Packet, TCP, UDP},
    },
};

/// Room that stays free in the ring, since each CPU may be about to add a frame.
const RING_RESERVE: u64 = 16 * LONGEST_FRAME as u64;

/// The rules that make a packet wait, and until when.
#[derive(Clone, Copy, Zeroable)]
pub struct Delay {
    rules: RuleSet,
    pub due: Moment,
}

impl Delay {
    pub const NONE: Self = Self { rules: RuleSet::NONE, due: Moment::UNSET };

    /// With one more rule, which makes the packet wait until `due`.
    #[inline(always)]
    pub fn and(self, rule: RuleRef, due: Moment) -> Self {
        Self { rules: self.rules | rule.as_set(), due: self.due.max(due) }
    }
}

#[inline(always)]
fn is_leaky(rule: &Rule) -> bool {
    settings().holds && rule.holds
}

/// `None` without an agent to release the packets.
#[inline(always)]
fn attended_queue(now: Moment) -> Option<&'static Queue<Word>> {
    QUEUE.get(0).filter(|queue| now < Moment(queue.lease_ends.get()))
}

/// Whether the packet would have to wait, and the queue is full. Ask before the charge, so that this
/// refusal costs the key nothing.
#[inline(always)]
pub fn lacks_room(rule: &Rule, state: State, units: u32, now: Moment) -> bool {
    let would_wait =
        is_leaky(rule) && Moment(state.0) > now && rule.meter.admits(state, units, now);
    would_wait && attended_queue(now).is_some_and(is_full)
}

#[inline(always)]
fn is_full(queue: &Queue<Word>) -> bool {
    let left = queue.left.get();
    // Signed, because arm64 may read `entered` first, and `left` can then be ahead of it.
    queue.entered.get().wrapping_sub(left) as i64 >= MOST_BYTES as i64
        || HELD.backlog() >= u64::from(RING_BYTES) - RING_RESERVE
}

/// Whether an admitted packet passes or must wait. `before` is its bucket's state ahead of the charge.
#[inline(always)]
pub fn ruling(
    rule: &Rule,
    before: State,
    backlog: Span,
    facts: &Facts,
    counters: &mut Counters,
) -> Ruling {
    if !is_leaky(rule) {
        return Ruling::PASS;
    }
    let waits = match attended_queue(facts.clock.now()) {
        _ if settings().simulated => backlog > Span::ZERO,
        Some(queue) => backlog > Span::ZERO || would_overtake(queue, rule, before),
        None if backlog > Span::ZERO => {
            counters.fail(Failure::NotHeld, facts.packet.segments);
            false
        }
        None => false,
    };
    if waits { Ruling::delay(backlog) } else { Ruling::PASS }
}

/// Whether the agent is so late that the key's last packet may still be with it.
#[inline(always)]
fn would_overtake(queue: &Queue<Word>, rule: &Rule, before: State) -> bool {
    // In the reverse of the order in which the agent changes them.
    let in_ring = if HELD.backlog() > 0 { queue.drained_at.get() } else { u64::MAX };
    let earliest_unreleased = in_ring.min(queue.next_due.get());
    let last_was_due = before.0.saturating_sub(rule.meter.longest_wait(1).0);
    last_was_due != 0 && last_was_due >= earliest_unreleased
}

/// Gives the agent an admitted packet that must wait, and counts it for the rules that delay it.
#[inline(always)]
pub fn hold(
    hook: Hook<impl Frame>,
    verdict: Verdict,
    delay: Delay,
    packet: &Packet,
    counters: &mut Counters,
) -> Verdict {
    if !settings().holds || delay.due == Moment::UNSET {
        return verdict;
    }
    let (counted, verdict) = match verdict {
        Verdict::Pass => {
            match hand_over(hook.frame, packet, delay.due, ticket::of(hook, packet), counters) {
                Handover::Done => (RuleVerdict::Delayed, Verdict::Held),
                Handover::NoAgent => (RuleVerdict::Passed, Verdict::Pass),
                Handover::NoRoom => (RuleVerdict::Dropped, Verdict::Drop),
            }
        }
        // A later rule has refused it, and counts that itself.
        _ => (RuleVerdict::Delayed, verdict),
    };
    count_for_all(delay.rules, counted as u64, packet, counters);
    verdict
}

global_fn!(
    fn count_for_all(rules: RuleSet, verdict: u64, packet: &Packet, counters: &mut Counters) {
        policy::for_each(rules, |rule| count_for(rule, verdict, packet, counters));
    }
);

global_fn!(
    fn count_for(rule: RuleRef, verdict: u64, packet: &Packet, counters: &mut Counters) {
        if let Some(&verdict) = RuleVerdict::ALL.get(opaque(verdict) as usize) {
            count::traffic(rule, verdict, packet, counters);
        }
    }
);

#[derive(Clone, Copy, NoUninit, Zeroable)]
#[repr(u32)]
enum Handover {
    NoAgent = 0,
    NoRoom,
    Done,
}

global_fn!(
    fn hand_over(
        frame: impl Frame,
        packet: &Packet,
        due: Moment,
        ticket: Ticket,
        counters: &mut Counters,
    ) -> Handover {
        if let Some(simulation) = clock::simulation() {
            simulation.due.set(due.0);
            return Handover::Done;
        }
        // The TAP device goes when the agent dies, which the lease would show only later.
        let queue = QUEUE.get(0).filter(|queue| frame.mtu_of(queue.tap.get() as u32).is_some());
        let Some(queue) = queue else {
            counters.fail(Failure::NotHeld, packet.segments);
            return Handover::NoAgent;
        };
        // The later datagrams of a QUIC attempt come here without having asked for room.
        if packet.kind == PacketKind::QuicInitial && is_full(queue) {
            counters.fail(Failure::QueueFull, packet.segments);
            return Handover::NoRoom;
        }
        let held = Held {
            due,
            ticket,
            interface: frame.interface(),
            length: frame.len(),
            tag: frame.stripped_tag(),
            transport_offset: packet.transport_offset,
            payload_offset: packet.payload_offset,
            checksum_offset: unfinished_checksum(frame, packet).unwrap_or(0),
            segment_size: packet.segment_size,
            is_tcp: (!packet.kind.is_udp()).into(),
            is_v6: (packet.family == Family::V6).into(),
            is_l3: packet.is_l3.into(),
            ..Held::zeroed()
        };
        // Count it in before the push, or the agent could count it out first.
        queue.entered.fetch_add(weight(held.length));
        // A record's size must be a constant.
        let is_pushed = match held.length {
            ..=208 => push::<208>(&held, frame),
            209..=1600 => push::<1600>(&held, frame),
            1601..=9300 => push::<9300>(&held, frame),
            _ => push::<LONGEST_FRAME>(&held, frame),
        };
        if is_pushed {
            return Handover::Done;
        }
        queue.entered.fetch_add(weight(held.length).wrapping_neg());
        counters.fail(Failure::QueueFull, packet.segments);
        Handover::NoRoom
    }
);

#[inline(always)]
fn push<const ROOM: usize>(held: &Held, frame: impl Frame) -> bool {
    HELD.push_with::<ROOM>(held, |room| frame.load(0, held.length, room))
}

/// The checksum's offset in the transport header, if the sender left it for a card to finish. A sender
/// on this host, or a guest, puts only the pseudo-header's sum there. If a finished checksum happens to
/// equal that sum, finishing it again does no harm.
#[inline(always)]
fn unfinished_checksum(frame: impl Frame, packet: &Packet) -> Option<u16> {
    let (protocol, offset) = match packet.kind {
        PacketKind::Udp | PacketKind::QuicInitial => (UDP, offset_of!(UdpHdr, check) as u16),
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
