//! An ACK that brings a cookie back. The rules judge it as the SYN that it stands for, and if they
//! admit it, it gets a splice. The [`splice`](crate::splice) programs take it from there.

use aya_ebpf::{macros::map, maps::LruHashMap};
use bytemuck::cast;
use limiter_common::{
    counters::Failure,
    rule::RuleSet,
    settings::PacketKind,
    state::{Key, RuleId},
    tcp::cookie::{Epoch, Handshake},
    time::{Moment, Span},
};

use super::{context::Context, cookie, verdict::Verdict};
use crate::{
    policy::{rules_for_port, settings},
    raw::{frame::Frame, global::global_fn, maps::copy_out},
    store::splices,
    wire::{
        packet::Packet,
        segment::{ACK, RST, SYN, Segment},
    },
};

const PROVEN_FOR: Span = Span(600 * Span::SECOND.0);

/// Until when each source counts as real. The agent sizes it once a rule challenges.
#[map]
static PROVEN: LruHashMap<Key, Moment> = LruHashMap::with_max_entries(1, 0);

#[inline(always)]
fn source(packet: &Packet) -> Key {
    Key { address: packet.source, rule: RuleId(0), family: packet.family }
}

#[inline(always)]
pub fn is_proven(packet: &Packet, now: Moment) -> bool {
    copy_out(&PROVEN, source(packet)).is_some_and(|until| now < until)
}

/// If the packet completes a challenge, the context gets its handshake.
#[inline(always)]
pub fn recognise(frame: impl Frame, context: &mut Context) {
    if settings().challenge_rules.is_empty() {
        return;
    }
    (context.handshake, context.challenger) = (Handshake::NONE, RuleSet::NONE);
    // A cookie offers no timestamps and shuts the window, which some stacks probe with one byte.
    let packet = &context.packet;
    let is_l3 = packet.kind == PacketKind::Tcp
        && packet.options_length() == 0
        && packet.payload_length() <= 1;
    if is_l3
        && !(rules_for_port(packet.port) & settings().challenge_rules).is_empty()
        && is_unexpected(frame, context)
    {
        check_cookie(context);
    }
}

global_fn!(
    /// One ACK in four million would pass for a cookie by chance, so as few as possible are checked.
    fn is_unexpected(frame: impl Frame, context: &mut Context) -> bool {
        let last_issued = Epoch(splices::issuer().map_or(0, |issuer| issuer.last_issued.get()));
        let Some(segment) = Segment::read(frame, &context.packet) else { return false };
        context.segment = segment;
        segment.flags & (SYN | RST | ACK) == ACK
            && !context.packet.is_fragment()
            && Epoch::at(context.now()).honours(last_issued)
            && !splices::find(segment.ends(&context.packet))
                .is_some_and(|splice| splice.expects(segment.acknowledgement))
    }
);

global_fn!(
    fn check_cookie(context: &mut Context) {
        let Segment { sequence, acknowledgement, .. } = context.segment;
        // Linux probes a shut window from one byte behind, which stands in for an ACK that was lost.
        for client in [sequence.wrapping_sub(1), sequence] {
            let handshake = Handshake { client, cookie: acknowledgement.wrapping_sub(1) };
            if cookie::is_ours(context, handshake, Epoch::at(context.now)) {
                let packet = &mut context.packet;
                (packet.kind, packet.length) = (PacketKind::TcpOpening, packet.header_length());
                context.handshake = handshake;
                return;
            }
        }
    }
);

global_fn!(
    /// Before the rules, so that none is paid for a connection that there is no room for.
    pub fn reserve(context: &mut Context) -> Verdict {
        context.counters.handshakes[context.challenger.first().index()] += 1;
        if settings().challenge_rules != settings().always_challenge_rules {
            PROVEN.insert(source(&context.packet), context.now + PROVEN_FOR, 0).ok();
        }
        if splices::reserve(context.segment.ends(&context.packet)) {
            return Verdict::Undecided;
        }
        context.counters.fail(Failure::SplicesFull, 1u32);
        context.rules = context.challenger;
        Verdict::Rejected
    }
);

#[inline(always)]
pub fn conclude(verdict: Verdict, context: &mut Context) {
    if !settings().challenge_rules.is_empty()
        && !context.challenger.is_empty()
        && context.handshake != Handshake::NONE
    {
        begin_or_release(
            context,
            matches!(verdict, Verdict::Undecided | Verdict::Held),
            verdict == Verdict::Held,
        );
    }
}

global_fn!(
    fn begin_or_release(context: &Context, is_admitted: bool, is_held: bool) {
        let ends = context.segment.ends(&context.packet);
        let Some(splice) = splices::find(ends) else { return };
        if is_admitted {
            splice.heard.set(if is_held { context.due } else { context.now }.0);
            splice.syns_sent.set(0);
            splice.pending.set(cast(context.handshake));
        } else if splice.pending().is_none() && splice.shift().is_none() {
            splices::remove(ends);
        }
    }
);
