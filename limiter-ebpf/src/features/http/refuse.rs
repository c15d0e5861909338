//! Ending a refused request's connection at both ends.

use bytemuck::Zeroable;
use limiter_common::{
    counters::{Counters, Failure},
    http::{Digest, Flow},
    time::{Moment, Span},
};

use super::{
    exchange::Exchange,
    flow,
    respond::{make_acknowledgement, make_response},
};
use crate::{
    facts::Facts,
    features::reply::{self, reject::reject},
    raw::{frame::Frame, global::global_fn, tc::TcFrame},
    shared::policy::{RuleRef, settings},
    stats::count,
    verdict::Verdict,
    wire::{
        draft::Draft,
        packet::Packet,
        segment::{ACK, RST, SYN, Segment},
    },
};

/// How long a client may go on sending after its response. After that the server's kernel resets it.
const LINGER: Span = Span(30 * Span::SECOND.0);

#[inline(always)]
fn is_established(exchange: &Exchange) -> bool {
    exchange.segment.flags & (ACK | SYN | RST) == ACK
}

/// Resets the client, and the server if it has the connection.
#[inline(always)]
pub fn reset(
    frame: TcFrame,
    rule: RuleRef,
    facts: &Facts,
    exchange: &Exchange,
    draft: &mut Draft,
    counters: &mut Counters,
) -> Verdict {
    let is_answered = reject(frame, facts, draft, counters);
    match count::answer(rule, is_answered, &facts.packet, counters) {
        Verdict::Reply if is_established(exchange) => {
            send_and_reset(frame, &facts.packet, exchange, draft, counters)
        }
        verdict => verdict,
    }
}

/// Sends the client the rule's response, which asks it to retry after `wait`, and resets the server.
#[inline(always)]
pub fn respond(
    frame: TcFrame,
    (rule, wait): (RuleRef, Span),
    facts: &Facts,
    exchange: &mut Exchange,
    draft: &mut Draft,
    counters: &mut Counters,
) -> Verdict {
    let is_answered = is_established(exchange) && {
        plan_response(rule, wait, facts.clock.now(), exchange);
        make_and_remember(frame, facts, exchange, draft, counters)
    };
    match count::answer(rule, is_answered, &facts.packet, counters) {
        Verdict::Reply => send_and_reset(frame, &facts.packet, exchange, draft, counters),
        verdict => verdict,
    }
}

/// Stands in for the server's socket after our response. Without this, a client that is still sending
/// its body would get a reset from the server's kernel, and never read the response (RFC 9112, section 9.6).
#[inline(always)]
pub fn linger(
    frame: TcFrame,
    facts: &Facts,
    exchange: &mut Exchange,
    draft: &mut Draft,
    counters: &mut Counters,
) -> Verdict {
    let (Exchange { segment, flow, .. }, packet) = (&*exchange, &facts.packet);
    if segment.flags & RST != 0 || segment.end(packet) == segment.sequence {
        Verdict::Drop
    } else if segment.acknowledgement != flow.response_start {
        let is_made = make_acknowledgement(frame, packet, exchange, draft);
        if is_made { Verdict::Reply } else { Verdict::Drop }
    } else if segment.sequence == flow.sequence
        && make_and_remember(frame, facts, exchange, draft, counters)
    {
        send_and_reset(frame, packet, exchange, draft, counters)
    } else {
        // The response may be lost. Without an ACK the client retransmits its request, and gets it again.
        Verdict::Drop
    }
}

global_fn!(
    fn plan_response(rule: RuleRef, wait: Span, now: Moment, exchange: &mut Exchange) {
        exchange.flow = Flow {
            until: now + LINGER,
            sequence: exchange.segment.sequence,
            response_start: exchange.segment.acknowledgement,
            retry_after_seconds: wait.0.div_ceil(Span::SECOND.0).max(1) as u32,
            rule: rule.id,
            slot: rule.slot().index() as u16,
            omits_body: (exchange.scanner.method == const { Digest::of("HEAD") }).into(),
            ..Flow::zeroed()
        };
    }
);

#[inline(always)]
fn make_and_remember(
    frame: TcFrame,
    facts: &Facts,
    exchange: &mut Exchange,
    draft: &mut Draft,
    counters: &mut Counters,
) -> bool {
    let is_made = make_response(frame, facts, exchange, draft, counters);
    // In a capture the connection goes on, and its later requests stand for the client's retries.
    if is_made && !settings().simulated {
        flow::remember(&facts.packet, &exchange.flow);
    }
    is_made
}

/// The frame is our reply. A copy goes to the client, and the frame then becomes a reset for the server.
#[inline(always)]
fn send_and_reset(
    frame: TcFrame,
    packet: &Packet,
    exchange: &Exchange,
    draft: &mut Draft,
    counters: &mut Counters,
) -> Verdict {
    if settings().simulated {
        return Verdict::Reply;
    }
    reply::mark(frame);
    let is_sent = frame.send_copy(frame.interface());
    frame.take_own_mark();
    frame.prepare_for_reuse(packet.transport_offset);
    let is_reset = make_reset(frame, packet, &exchange.segment, draft);
    counters.fail(Failure::Reply, !(is_sent && is_reset));
    if is_reset { Verdict::Pass } else { Verdict::Drop }
}

global_fn!(
    /// The reset has the request's sequence number, which is the one that the server expects next, as
    /// RFC 5961, section 3.2, requires. It is made as an answer to our reply, to turn the addresses back.
    fn make_reset(frame: TcFrame, packet: &Packet, request: &Segment, draft: &mut Draft) -> bool {
        let reply = Packet { source: packet.destination, destination: packet.source, ..*packet };
        draft.address_to_sender(frame, &reply) && {
            let reset = Segment { acknowledgement: 0, flags: RST, window: 0, ..*request };
            let length = reset.write(draft, &reply);
            draft.replace(frame, &reply, length, 0).is_some()
        }
    }
);
