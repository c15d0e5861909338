//! Knowing a retransmitted SYN, which is the same connection and so starts no penalty.
//!
//! It is still charged. A client could otherwise open connection after connection with one SYN.

use bytemuck::Zeroable;
use limiter_common::{settings::PacketKind, time::Span};

use super::{cache, context::Context};
use crate::{
    policy::{rules_for_port, settings},
    raw::{frame::Frame, global::global_fn},
    store::syns::Syn,
    wire::{
        packet::Packet,
        parse,
        segment::{ACK, Segment},
    },
};

/// No common stack sends a SYN again after this long.
const RETRIES_END: Span = Span(120 * Span::SECOND.0);

/// The verifier leaves out all of this if not.
#[inline(always)]
fn are_spared() -> bool {
    !settings().repeat_rules.is_empty()
}

#[inline(always)]
fn matters(packet: &Packet) -> bool {
    packet.kind == PacketKind::TcpOpening
        && !(rules_for_port(packet.port) & settings().repeat_rules).is_empty()
}

/// Gives the context its SYN.
#[inline(always)]
pub fn identify(frame: impl Frame, context: &mut Context) {
    if are_spared() && !(matters(&context.packet) && identify_syn(frame, context)) {
        context.syn = Syn::zeroed();
    }
}

global_fn!(
    fn identify_syn(frame: impl Frame, context: &mut Context) -> bool {
        let Some(segment) = Segment::read(frame, &context.packet) else { return false };
        let sequence =
            if segment.flags & ACK == 0 { segment.sequence } else { context.handshake.client };
        context.syn = Syn::new(&context.packet, segment.ports, sequence);
        true
    }
);

/// Due after the rules.
#[inline(always)]
pub fn note(context: &Context) {
    if are_spared() {
        context.syn.note();
    }
}

/// Both of those, for a packet that the cache has refused without its being stored. There is no need
/// if all its repeats will be refused likewise.
#[inline(always)]
pub fn note_in_place(frame: impl Frame, is_l3: bool, context: &Context) {
    if are_spared() && !cache::last_hit_outlasts(RETRIES_END, context) {
        core::hint::cold_path();
        parse::plain(
            frame,
            is_l3,
            #[inline(always)]
            |packet| note_plain(frame, &packet),
        );
    }
}

#[inline(always)]
fn note_plain(frame: impl Frame, packet: &Packet) {
    if matters(packet)
        && let Some(start) = frame.peek::<[u8; 8]>(packet.transport_offset.into())
    {
        let [ports, sequence]: [u32; 2] = bytemuck::cast(start);
        Syn::new(packet, ports, u32::from_be(sequence)).note();
    }
}

/// Whether the rule in hand is to start no penalty.
#[inline(always)]
pub fn is_spared(context: &Context) -> bool {
    are_spared() && is_repeat(context)
}

global_fn!(
    fn is_repeat(context: &Context) -> bool {
        !(context.rules.only_first() & settings().repeat_rules).is_empty()
            && context.syn.was_noted()
    }
);
