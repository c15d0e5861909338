//! An ACK that brings a cookie back. The rules judge it as the SYN that it stands for, and if they
//! admit it, it gets a splice. The [`splice`](super::splice) programs take it from there.

use bytemuck::cast;
use limiter_common::{
    counters::{Counters, Failure},
    settings::PacketKind,
    state::Key,
    tcp::cookie::{Epoch, Handshake},
    time::{Moment, Span},
};

use super::{cookie, fast_open, refused, splice::table as splices};
use crate::{
    facts::Facts,
    raw::{frame::Frame, global::global_fn, maps::copy_out},
    shared::{
        maps::PROVEN,
        policy::{RuleRef, rules_for_port, settings},
    },
    verdict::Verdict,
    wire::{
        packet::Packet,
        segment::{ACK, RST, SYN, Segment},
    },
};

const PROVEN_FOR: Span = Span::seconds(600);

/// Whether the source has completed a challenge lately.
#[inline(always)]
pub fn is_proven(packet: &Packet, now: Moment) -> bool {
    copy_out(&PROVEN, Key::of_host(packet.source, packet.family)).is_some_and(|until| now < until)
}

/// The handshake that the packet completes with one of our cookies, or [`Handshake::NONE`].
///
/// One ACK in a million would pass for a cookie by chance, so as few as possible are checked.
#[inline(always)]
pub fn recognise(facts: &Facts) -> Handshake {
    let packet = &facts.packet;
    // Our SYN-ACK offers no timestamps, so the ACK has no options.
    let may_complete = !settings().challenge_rules.is_empty()
        && packet.kind == PacketKind::Tcp
        && packet.options_length() == 0
        && packet.segments == 1
        && !(rules_for_port(packet.port()) & settings().challenge_rules).is_empty();
    if may_complete { find_cookie(facts) } else { Handshake::NONE }
}

global_fn!(
    fn find_cookie(facts: &Facts) -> Handshake {
        let packet = &facts.packet;
        let ack = Segment::of(packet).filter(|ack| ack.flags & (SYN | RST | ACK) == ACK);
        let Some(Segment { sequence, acknowledgement, .. }) = ack else { return Handshake::NONE };
        let last_issued = Epoch(splices::issuer().map_or(0, |issuer| issuer.last_issued.get()));
        let now = Epoch::at(facts.clock.now());
        if packet.is_fragment()
            || !now.honours(last_issued)
            || !fast_open::allows_length(packet, now)
            || splices::find(packet.ends()).is_some_and(|splice| splice.expects(acknowledgement))
        {
            return Handshake::NONE;
        }
        // Linux sends a window probe from one byte behind. It stands in for an ACK that was lost.
        for client in [sequence.wrapping_sub(1), sequence] {
            let handshake = Handshake { client, cookie: acknowledgement.wrapping_sub(1) };
            if cookie::is_ours(packet, handshake, now) {
                return handshake;
            }
        }
        Handshake::NONE
    }
);

global_fn!(
    /// False if the table of splices is full. Call it before the rules, so that a connection for which
    /// there is no room pays none of them.
    pub fn reserve_splice(rule: RuleRef, facts: &Facts, counters: &mut Counters) -> bool {
        let packet = &facts.packet;
        counters.handshakes[rule.slot().index()] += 1;
        if settings().challenge_rules != settings().always_challenge_rules {
            let until = facts.clock.now() + PROVEN_FOR;
            PROVEN.insert(Key::of_host(packet.source, packet.family), until, 0).ok();
        }
        let failure = splices::reserve(packet.ends()).err();
        counters.fail(Failure::SplicesFull, failure == Some(Failure::SplicesFull));
        counters.fail(Failure::Contended, failure == Some(Failure::Contended));
        failure.is_none()
    }
);

/// Lets an admitted handshake go on to the server, at `due` if it is held. A refused one frees its entry.
#[inline(always)]
pub fn settle_splice(
    frame: impl Frame,
    verdict: Verdict,
    due: Moment,
    facts: &Facts,
    counters: &mut Counters,
) {
    match verdict {
        Verdict::Pass | Verdict::Held => {
            begin_splice(facts, if verdict == Verdict::Held { due } else { facts.clock.now() });
        }
        _ => {
            release_splice(&facts.packet);
            let is_noted = refused::note(frame, facts, matches!(verdict, Verdict::Reject(_)));
            counters.fail(Failure::Reply, !is_noted);
        }
    }
}

global_fn!(
    fn begin_splice(facts: &Facts, syn_due: Moment) {
        let Some(splice) = splices::find(facts.packet.ends()) else { return };
        splice.heard.set(syn_due.0);
        splice.syns_sent.set(0);
        splice.pending.set_in_order(cast(facts.handshake));
    }
);

global_fn!(
    /// An earlier connection on the same ports keeps the entry.
    fn release_splice(packet: &Packet) {
        let splice = splices::find(packet.ends());
        if splice.is_some_and(|splice| splice.pending().is_none() && splice.shift().is_none()) {
            splices::remove(packet.ends());
        }
    }
);
