//! Knowing a retransmitted SYN, which is the same connection and so starts no penalty.
//!
//! It is still charged. A client could otherwise open connection after connection with one SYN.

use aya_ebpf::{macros::map, maps::Array};
use limiter_common::{hash::place, settings::Kind, tcp::RECENT_SYN_LINES};

use super::context::Context;
use crate::{
    policy::{rules_for_port, settings},
    raw::{atomic::Word, frame::Frame, global::verified_once, maps::MAPPABLE},
    wire::{
        packet::Packet,
        segment::{ACK, Segment},
    },
};

/// One source's SYNs go to only this many lines, so that its flood displaces few of anyone else's.
const LINES_A_SOURCE: u32 = 64;

/// Each line has the digests of its latest SYNs. The agent sizes it once a rule needs it.
#[map]
static RECENT_SYNS: Array<[Word; 8]> = Array::with_max_entries(1, MAPPABLE);

#[inline(always)]
pub fn matter(packet: &Packet) -> bool {
    let rules = settings().repeat_rules;
    !rules.is_empty()
        && packet.kind == Kind::TcpOpening
        && !(rules_for_port(packet.port) & rules).is_empty()
}

#[inline(always)]
pub fn recall(frame: impl Frame, context: &mut Context) {
    if !settings().repeat_rules.is_empty() {
        context.is_repeat = matter(&context.packet) && note_syn(frame, context);
    }
}

verified_once!(
    /// True if it was there already.
    fn note_syn(frame: impl Frame, context: &Context) -> bool {
        let (packet, seeds) = (&context.packet, &settings().seeds);
        let Some(segment) = Segment::read(frame, packet) else { return false };
        let sequence =
            if segment.flags & ACK == 0 { segment.sequence } else { context.handshake.client };
        let source = seeds.hash(packet.source, packet.family);
        let ends = seeds.mix(seeds.mix(0, source), seeds.hash(packet.destination, packet.family));
        let digest = seeds.mix(ends, u64::from(segment.ports) << 32 | u64::from(sequence));
        let first = place(source, RECENT_SYN_LINES - LINES_A_SOURCE);
        let Some(line) = RECENT_SYNS.get(first + place(digest, LINES_A_SOURCE)) else {
            return false;
        };
        if line.iter().any(|word| word.get() == digest) {
            return true;
        }
        line.iter().fold(digest, |newer, word| {
            let older = word.get();
            word.set(newer);
            older
        });
        false
    }
);
