//! Counting QUIC connections, as [`limiter_common::quic`] describes it.
//!
//! Ordering: there is none among an attempt's words. While an entry changes hands, a datagram may meet the
//! former attempt's `paid` or `due`, or miss the entry. It then passes unpaid, waits as that attempt does,
//! or pays as a new attempt.

use limiter_common::{
    hash::place,
    quic::{self, ATTEMPT_LASTS, Attempt, DATAGRAMS_AN_ATTEMPT, SETS, SMALLEST_DATAGRAM, WAYS},
    rule::RuleSet,
    settings::PacketKind,
    time::Moment,
};

use super::delay::queue::Delay;
use crate::{
    facts::Facts,
    raw::{atomic::Word, frame::Frame, global::global_fn},
    shared::{
        maps::QUIC_ATTEMPTS,
        policy::{RuleRef, rules_for_port, settings},
    },
    wire::packet::Packet,
};

const COUNT_MASK: u64 = 0xffff;

#[inline(always)]
fn is_on() -> bool {
    !settings().quic_rules.is_empty()
}

#[inline(always)]
pub fn is_initial(packet: &Packet) -> bool {
    is_on() && packet.kind == PacketKind::QuicInitial
}

/// Changes the kind of a UDP packet that opens a connection, if some rule on its port counts those.
#[inline(always)]
pub fn recognise(frame: impl Frame, packet: &mut Packet) {
    if is_on()
        && packet.kind == PacketKind::Udp
        && packet.datagram_length > SMALLEST_DATAGRAM
        && !(rules_for_port(packet.port()) & settings().quic_rules).is_empty()
    {
        core::hint::cold_path();
        packet.initials = count_initials(frame, packet);
        if packet.initials > 0 {
            packet.kind = PacketKind::QuicInitial;
        }
    }
}

global_fn!(
    /// Each datagram of a GRO frame is looked at, or an Initial could hide behind another.
    fn count_initials(frame: impl Frame, packet: &Packet) -> u8 {
        // 64 KiB hold fewer datagrams that are large enough.
        const MOST_DATAGRAMS: u32 = 56;
        let indexes = (0..MOST_DATAGRAMS).take_while(|&index| index < packet.segments);
        indexes.fold(0, |count: u8, index| {
            count.wrapping_add(has_initial(frame, packet, index).into())
        })
    }
);

global_fn!(
    /// Whether the frame's datagram number `index` has an Initial packet.
    fn has_initial(frame: impl Frame, packet: &Packet, index: u32) -> bool {
        let offset = index.wrapping_mul(packet.segment_size.into());
        let length = match packet.segments {
            1 => packet.datagram_length.saturating_sub(packet.header_length()),
            _ => packet.payload_length().saturating_sub(offset).min(packet.segment_size.into()),
        };
        // A first fragment that ends too soon may hide an Initial, so it counts as one.
        let is_hidden = packet.is_fragment() && packet.payload_length() < 8;
        let start = u32::from(packet.payload_offset).wrapping_add(offset);
        length >= SMALLEST_DATAGRAM
            && (is_hidden || frame.copy(start).is_some_and(quic::is_initial))
    }
);

/// Leaves out of `rules` those that have admitted the packet's attempt already.
#[inline(always)]
pub fn unpaid(rules: RuleSet, facts: &Facts) -> RuleSet {
    if is_initial(&facts.packet) {
        rules & !(join_attempt(facts) & settings().quic_rules)
    } else {
        rules
    }
}

/// Call it after the rules. `refuser` is the one that has refused the packet, if one has. A datagram waits at
/// least as long as the earlier ones of its attempt, so this may lengthen `delay`.
#[inline(always)]
pub fn note_paid(refuser: Option<RuleRef>, facts: &Facts, delay: &mut Delay) {
    if is_initial(&facts.packet) {
        let paid = RuleSet::ALL.before(refuser.map_or(RuleSet::NONE, RuleRef::as_set));
        record_attempt(paid, facts, delay);
    }
}

#[inline(always)]
fn locate(packet: &Packet) -> Option<(&'static [Attempt<Word>; WAYS], u64)> {
    let seeds = &settings().seeds;
    let hash = |address| seeds.hash(address, packet.family);
    let addresses = seeds.mix(seeds.mix(0, hash(packet.source)), hash(packet.destination));
    let tag = seeds.mix(addresses, packet.transport[0].into());
    Some((QUIC_ATTEMPTS.get(place(tag, SETS))?, tag))
}

#[inline(always)]
fn find(set: &[Attempt<Word>; WAYS], tag: u64, now: Moment) -> Option<&Attempt<Word>> {
    set.iter().find(|attempt| attempt.tag.get() == tag && now.0 < attempt.state.get())
}

global_fn!(
    /// Counts the packet towards its attempt, and returns the rules that have admitted that. An attempt that has
    /// had all its datagrams ends, and the packet begins another.
    fn join_attempt(facts: &Facts) -> RuleSet {
        let found = locate(&facts.packet).and_then(|(set, tag)| find(set, tag, facts.clock.now()));
        let Some(Attempt { state, paid, .. }) = found else { return RuleSet::NONE };
        let initials = u64::from(facts.packet.initials);
        if (state.fetch_add(initials) & COUNT_MASK) + initials > DATAGRAMS_AN_ATTEMPT.into() {
            state.set(0);
            return RuleSet::NONE;
        }
        RuleSet(paid.get())
    }
);

global_fn!(
    /// An attempt that no rule has admitted gets no entry, so a flood that is refused displaces nobody.
    fn record_attempt(paid: RuleSet, facts: &Facts, delay: &mut Delay) {
        let (counting, now) = (facts.class.rules & settings().quic_rules, facts.clock.now());
        let Some((set, tag)) = locate(&facts.packet).filter(|_| !(paid & counting).is_empty())
        else {
            return;
        };
        if let Some(attempt) = find(set, tag, now) {
            if attempt.due.get() > now.0.max(delay.due.0) {
                delay.due = Moment(attempt.due.get());
            }
            attempt.due.set(delay.due.0);
            return attempt.paid.set_bits(paid.0);
        }
        // One that a later rule has refused makes way before any that is getting through.
        let rank = |attempt: &&Attempt<Word>| {
            attempt.state.get().wrapping_add(
                if attempt.paid.get() == u64::MAX && now.0 < attempt.state.get() {
                    ATTEMPT_LASTS.0
                } else {
                    0
                },
            )
        };
        let Some(attempt) = set.iter().min_by_key(rank) else { return };
        attempt.tag.set(tag);
        attempt.paid.set(paid.0);
        attempt.due.set(delay.due.0);
        attempt.state.set((now + ATTEMPT_LASTS).0 & !COUNT_MASK | u64::from(facts.packet.initials));
    }
);
