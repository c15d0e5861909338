//! Answering a SYN with a cookie, in place of charging it.

use aya_ebpf::{macros::map, maps::Array};
use limiter_common::{
    counters::{Counters, Failure, Verdict as RuleVerdict},
    rule::{MAX_RULES, RuleSet},
    settings::PacketKind,
    tcp::{
        cookie::{Epoch, Handshake, Terms, WINDOW_SCALE},
        options::Offer,
    },
};

use super::{
    cookie::make_cookie, fast_open, handshake, listeners::Listener, splice::table::issuer,
};
use crate::{
    facts::Facts,
    features::reply,
    raw::{atomic::Word, frame::Frame, global::global_fn},
    shared::policy::{RuleRef, settings},
    stats::count,
    store::budgets,
    verdict::Verdict,
    wire::{
        draft::Draft,
        options,
        packet::Packet,
        segment::{ACK, FIN, OptionWords, RST, SYN, Segment},
    },
};

/// By slot: each rule's bucket for the SYNs that it lets through without a challenge.
#[map]
static UNCHALLENGED: Array<Word> = Array::with_max_entries(MAX_RULES as u32, 0);

/// Which of the `matched` rules would challenge the packet. One that always does comes first.
#[inline(always)]
pub fn challenger(matched: RuleSet, packet: &Packet) -> Option<RuleRef> {
    if settings().challenge_rules.is_empty()
        || matches!(packet.kind, PacketKind::LaterFragment | PacketKind::QuicInitial)
    {
        return None;
    }
    RuleRef::first_of(matched & settings().always_challenge_rules)
        .or(RuleRef::first_of(matched & settings().challenge_rules))
}

/// A SYN that we may not answer is judged unchallenged. It may be for a host behind this bridge that has
/// been silent for so long that the bridge has forgotten it.
#[inline(always)]
pub fn needs_cookie(frame: impl Frame, rule: RuleRef, facts: &Facts) -> bool {
    (rule.is_in(settings().always_challenge_rules) || !is_spared(rule, facts))
        && reply::is_for_this_host(frame, &facts.packet)
}

global_fn!(
    /// Whether the source has completed a challenge lately, or SYNs are under the rule's `challenge` rate.
    fn is_spared(rule: RuleRef, facts: &Facts) -> bool {
        let (packet, now) = (&facts.packet, facts.clock.now());
        (packet.kind.shows_source() && handshake::is_proven(packet, now))
            || UNCHALLENGED
                .get(rule.slot().index() as u32)
                .is_none_or(|word| budgets::take(&rule.unchallenged, word, 1, now))
    }
);

/// Rewrites the SYN into a SYN-ACK with a cookie. A SYN that cannot be answered is dropped.
#[inline(always)]
pub fn send_cookie(
    frame: impl Frame,
    rule: RuleRef,
    facts: &Facts,
    draft: &mut Draft,
    counters: &mut Counters,
) -> Verdict {
    let (counted, verdict) = if answer_syn(frame, facts, draft, counters) {
        (RuleVerdict::Challenged, Verdict::Reply)
    } else {
        (RuleVerdict::Dropped, Verdict::Drop)
    };
    count::traffic(rule, counted, &facts.packet, counters);
    verdict
}

global_fn!(
    /// False if it is no SYN that a client would send, or nobody could get the answer.
    fn answer_syn(
        frame: impl Frame,
        facts: &Facts,
        draft: &mut Draft,
        counters: &mut Counters,
    ) -> bool {
        let packet = &facts.packet;
        let is_plain =
            packet.kind == PacketKind::TcpOpening && !packet.is_fragment() && packet.segments == 1;
        let syn =
            Segment::of(packet).filter(|syn| is_plain && syn.flags & (SYN | RST | FIN) == SYN);
        let Some(Segment { sequence: client, .. }) = syn else { return false };
        if !draft.address_to_sender(frame, packet)
            || !options::read(frame, packet, &mut draft.options)
        {
            return false;
        }
        let (theirs, epoch) = (options::offer(&draft.options), Epoch::at(facts.clock.now()));
        let handshake = Handshake { client, cookie: Terms::of(theirs).0 };
        let cookie = make_cookie(packet, handshake, epoch);
        if let Some(issuer) = issuer().filter(|issuer| issuer.last_issued.get() < epoch.0) {
            issuer.last_issued.set(epoch.0);
        }
        fast_open::note(packet, epoch);
        let is_replaced = write_syn_ack(frame, packet, draft, cookie, theirs);
        counters.fail(Failure::Reply, !is_replaced);
        is_replaced
    }
);

/// The SYN-ACK has only options that the SYN had. RFC 7323, section 2.2, and RFC 2018, section 2, require
/// that of the window scale and SACK, and it keeps the reply no longer than the SYN. Its window is zero,
/// so the client sends nothing until the server's own window is known.
#[inline(always)]
fn write_syn_ack(
    frame: impl Frame,
    packet: &Packet,
    draft: &mut Draft,
    cookie: u32,
    theirs: Offer,
) -> bool {
    let Some(server) = Listener::at(packet.destination, packet.port_on_wire()) else {
        return false;
    };
    let ours = Offer {
        segment_size: if theirs.segment_size == 0 { 0 } else { server.size() },
        window_scale: theirs.scale().map_or(Offer::UNSCALED, |_| WINDOW_SCALE),
        ..theirs
    };
    let Some(syn) = Segment::of(packet) else { return false };
    let reply = syn.reply(cookie, syn.sequence.wrapping_add(1), SYN | ACK, 0);
    let length = reply.write_options(draft, packet, &OptionWords(ours.words()));
    draft.replace(frame, packet, length, 0).is_some()
}
