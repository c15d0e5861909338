//! Recognising a retransmitted SYN. It belongs to the same connection, so it starts no penalty.
//!
//! It is still charged, or a client could open one connection after another with the same SYN. Noting a
//! SYN only writes to the table, so a flood never waits for that memory.
//!
//! Ordering: each digest is one word, which vouches for no other. A race can only lose one.

use limiter_common::{
    hash::place,
    settings::PacketKind,
    tcp::{RECENT_SYNS as WORDS, cookie::Handshake},
    time::Span,
};

use crate::{
    facts::Facts,
    raw::global::global_fn,
    shared::{
        maps::RECENT_SYNS,
        policy::{RuleRef, rules_for_port, settings},
    },
    wire::{packet::Packet, segment::Segment},
};

/// No common stack sends a SYN again after this long.
const RETRIES_END: Span = Span(120 * Span::SECOND.0);

/// One source's SYNs go to only this many words, so that its flood displaces few of anyone else's.
const WORDS_A_SOURCE: u32 = 2048;

#[inline(always)]
fn is_on() -> bool {
    !settings().repeat_rules.is_empty()
}

#[inline(always)]
fn is_watched(packet: &Packet) -> bool {
    is_on()
        && packet.kind == PacketKind::TcpOpening
        && !(rules_for_port(packet.port()) & settings().repeat_rules).is_empty()
}

/// Call it after the rules, or the SYN would look like its own retransmission.
#[inline(always)]
pub fn note(facts: &Facts) {
    if is_watched(&facts.packet) {
        note_syn(&facts.packet, facts.handshake);
    }
}

/// For a packet that the cache has refused. If the refusal outlasts every retransmission, none of those
/// can start a penalty, and the SYN need not be noted.
#[inline(always)]
pub fn note_unless_refused_long(packet: &Packet, refused_for: impl FnOnce() -> Span) {
    if is_on() && refused_for() <= RETRIES_END && is_watched(packet) {
        core::hint::cold_path();
        note_syn(packet, Handshake::NONE);
    }
}

#[inline(always)]
pub fn is_retransmission(rule: RuleRef, facts: &Facts) -> bool {
    // By the second pass, the main hook has noted this very SYN.
    is_on() && rule.is_in(settings().repeat_rules) && !facts.is_second_pass && was_noted(facts)
}

global_fn!(
    fn note_syn(packet: &Packet, handshake: Handshake) {
        if let Some((digest, [first, second])) = locate(packet, handshake)
            && let (Some(first), Some(second)) = (RECENT_SYNS.get(first), RECENT_SYNS.get(second))
        {
            first.set(digest);
            second.set(digest);
        }
    }
);

global_fn!(
    fn was_noted(facts: &Facts) -> bool {
        let located = locate(&facts.packet, facts.handshake).filter(|_| is_watched(&facts.packet));
        let Some((digest, [first, second])) = located else { return false };
        let is_at = |place| RECENT_SYNS.get(place).is_some_and(|word| word.get() == digest);
        is_at(first) || is_at(second)
    }
);

/// The SYN's digest, and its two places in the table. It is known for as long as either is left.
#[inline(always)]
fn locate(packet: &Packet, handshake: Handshake) -> Option<(u64, [u32; 2])> {
    let (segment, seeds) = (Segment::of(packet)?, &settings().seeds);
    let sequence = if handshake == Handshake::NONE { segment.sequence } else { handshake.client };
    let source = seeds.hash(packet.source, packet.family);
    let ends = seeds.mix(seeds.mix(0, source), seeds.hash(packet.destination, packet.family));
    let digest = seeds.mix(ends, u64::from(segment.ports) << 32 | u64::from(sequence));
    let (first, both) =
        (place(source, WORDS - WORDS_A_SOURCE), place(digest, WORDS_A_SOURCE.pow(2)));
    Some((digest, [first + both / WORDS_A_SOURCE, first + both % WORDS_A_SOURCE]))
}
