//! Ending a refused request's connection at both ends.

use bytemuck::Zeroable;
use limiter_common::{
    counters::Failure, http::Digest, rule::Action, settings::PacketKind, time::Span,
};

use super::{
    exchange::Exchange,
    flow::{self, Flow},
    respond::{make_acknowledgement, make_response},
};
use crate::{
    pipeline::{
        context::Context,
        count, matching,
        reject::{mark_reply, reject},
        rules,
        verdict::Verdict,
    },
    policy::{self, settings},
    raw::{frame::Frame, global::global_fn, tc::TcFrame},
    wire::segment::{ACK, RST, SYN, Segment},
};

/// How long a client may go on sending after its response. After that the server's kernel resets it.
const LINGER: Span = Span(30 * Span::SECOND.0);

/// Tells the client as the refusing rule wants, and resets the server's socket.
#[inline(always)]
pub fn answer(frame: TcFrame, exchange: &mut Exchange, context: &mut Context) -> Verdict {
    let is_established = exchange.segment.flags & (ACK | SYN | RST) == ACK;
    let is_answered = if policy::rule(context.rules.first()).action != Action::Respond {
        reject(frame, context)
    } else if is_established {
        wait_for_every_rule(exchange, context);
        plan_response(exchange, context);
        respond(frame, exchange, context)
    } else {
        false
    };
    match count::answer(is_answered, context) {
        Verdict::Answered if is_established => send_and_reset(frame, exchange, context),
        verdict => verdict,
    }
}

/// Stands in for the server's socket. Without this, a client that is still sending its body would get
/// a reset from the server's kernel, and never read the response.
#[inline(always)]
pub fn linger(frame: TcFrame, exchange: &mut Exchange, context: &mut Context) -> Verdict {
    let Exchange { segment, flow, .. } = &*exchange;
    if segment.flags & RST != 0 || segment.end(&context.packet) == segment.sequence {
        Verdict::Superfluous
    } else if segment.acknowledgement != flow.response_start {
        let is_made = make_acknowledgement(frame, exchange, context);
        if is_made { Verdict::Answered } else { Verdict::Superfluous }
    } else if segment.sequence == flow.sequence && respond(frame, exchange, context) {
        send_and_reset(frame, exchange, context)
    } else {
        // To acknowledge this would keep the client from asking again for a response that was lost.
        Verdict::Superfluous
    }
}

global_fn!(
    /// The retry meets the rules before and after the one that refused, and comes on a new connection.
    fn wait_for_every_rule(exchange: &Exchange, context: &mut Context) {
        let kind = core::mem::replace(&mut context.packet.kind, PacketKind::TcpOpening);
        let others = matching::classify(&context.packet).rules & !settings().request_rules;
        context.packet.kind = kind;
        rules::wait_for_all(others | exchange.met, context);
    }
);

global_fn!(
    fn plan_response(exchange: &mut Exchange, context: &Context) {
        let (slot, wait) = (context.rules.first(), context.refused_until - context.now);
        exchange.flow = Flow {
            until: context.now + LINGER,
            sequence: exchange.segment.sequence,
            response_start: exchange.segment.acknowledgement,
            retry_after_seconds: wait.0.div_ceil(Span::SECOND.0).max(1) as u32,
            rule: policy::rule(slot).id,
            slot: slot.index() as u16,
            omits_body: (exchange.scanner.method == const { Digest::of("HEAD") }).into(),
            ..Flow::zeroed()
        };
    }
);

#[inline(always)]
fn respond(frame: TcFrame, exchange: &mut Exchange, context: &mut Context) -> bool {
    let is_made = make_response(frame, exchange, context);
    // In a capture the connection goes on, and its later requests stand for the client's retries.
    if is_made && !settings().simulated {
        flow::remember(&context.packet, &exchange.segment, &exchange.flow);
    }
    is_made
}

/// The frame is the reply. A copy goes to the client, and it becomes the client's reset to the server.
#[inline(always)]
fn send_and_reset(frame: TcFrame, exchange: &Exchange, context: &mut Context) -> Verdict {
    if settings().simulated {
        return Verdict::Answered;
    }
    mark_reply(frame);
    let is_sent = frame.send_copy(frame.interface());
    frame.take_own_mark();
    let is_reset = make_reset(frame, &exchange.segment, context);
    context.counters.fail(Failure::Reply, !(is_sent && is_reset));
    if is_reset { Verdict::ServerReset } else { Verdict::Refused }
}

global_fn!(
    /// As an answer to the reply, which turns its addresses round again.
    fn make_reset(frame: TcFrame, request: &Segment, context: &mut Context) -> bool {
        let Context { packet: reply, draft, .. } = context;
        (reply.source, reply.destination) = (reply.destination, reply.source);
        draft.address_to_sender(frame, reply) && {
            let length = Segment { acknowledgement: 0, flags: RST, window: 0, ..*request }
                .write(draft, reply);
            draft.replace(frame, reply, length, 0).is_some()
        }
    }
);
