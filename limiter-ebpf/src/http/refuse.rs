//! Ending a refused request's connection at both ends.

use bytemuck::Zeroable;
use limiter_common::{
    counters::{Failure, PerCpu, Verdict},
    http::Digest,
    rule::{Action, Slot},
    time::Span,
};

use super::{
    Desk,
    flow::{self, Flow},
    respond::{make_acknowledgement, make_response},
};
use crate::{
    act::{
        Actor, Deed,
        reject::answerable,
        segment::{ACK, RST, SYN, Segment},
    },
    count,
    raw::{
        frame::TcFrame,
        policy::{self, settings},
        verified_once,
    },
};

/// How long a client may go on sending after its response. After that the server's kernel resets it.
const LINGER: Span = Span(30 * Span::SECOND.0);

/// Tells the client as the rule in `slot` wants, and resets the server's socket.
#[inline(always)]
pub fn answer(frame: TcFrame, slot: Slot, desk: &mut Desk, cpu: &mut PerCpu) -> Deed {
    let is_established = desk.segment.flags & (ACK | SYN | RST) == ACK;
    let answered = if policy::rule(slot).action != Action::Respond {
        frame.reject(&desk.packet, cpu)
    } else if is_established {
        plan_response(desk, slot.index() as u32, cpu);
        respond(frame, desk, cpu)
    } else {
        false
    };
    let verdict = if answered { Verdict::Rejected } else { Verdict::Dropped };
    count::answer(cpu, slot, verdict, desk.packet_for_next_rule());
    match answered {
        true if is_established => send_and_reset(frame, desk, cpu),
        true => Deed::Bounce,
        false => Deed::Drop,
    }
}

/// Stands in for the server's socket. Without this, a client that is still sending its body would get
/// a reset from the server's kernel, and never read the response.
#[inline(always)]
pub fn linger(frame: TcFrame, desk: &mut Desk, cpu: &mut PerCpu) -> Deed {
    let Desk { segment, flow, packet, .. } = &*desk;
    if segment.flags & RST != 0 || segment.end(packet) == segment.sequence {
        Deed::Drop
    } else if segment.acknowledgement != flow.response_start {
        if make_acknowledgement(frame, desk) != 0 { Deed::Bounce } else { Deed::Drop }
    } else if segment.sequence == flow.sequence && respond(frame, desk, cpu) {
        send_and_reset(frame, desk, cpu)
    } else {
        // To acknowledge this would keep the client from asking again for a response that was lost.
        Deed::Drop
    }
}

verified_once!(
    fn plan_response(desk: &mut Desk, slot: u32, cpu: &PerCpu) -> u32 {
        desk.flow = Flow {
            until: desk.now + LINGER,
            sequence: desk.segment.sequence,
            response_start: desk.segment.acknowledgement,
            retry_after_seconds: cpu.retry_after.0.div_ceil(Span::SECOND.0).max(1) as u32,
            rule: policy::rule(Slot::of_index(slot)).id,
            slot: slot as u16,
            omits_body: (desk.scanner.method == const { Digest::of("HEAD") }).into(),
            ..Flow::zeroed()
        };
        0
    }
);

#[inline(always)]
fn respond(frame: TcFrame, desk: &mut Desk, cpu: &mut PerCpu) -> bool {
    let is_made = make_response(frame, desk, cpu) != 0;
    // In a capture the connection goes on, and its later requests stand for the client's retries.
    if is_made && !settings().simulated {
        flow::remember(desk);
    }
    is_made
}

/// The frame is the reply. A copy goes to the client, and it becomes the client's reset to the server.
#[inline(always)]
fn send_and_reset(frame: TcFrame, desk: &mut Desk, cpu: &mut PerCpu) -> Deed {
    if settings().simulated {
        return Deed::Bounce;
    }
    let (is_sent, is_reset) = (frame.bounce_copy(), make_reset(frame, desk) != 0);
    cpu.totals.failures[Failure::Reply as usize] += u64::from(!(is_sent && is_reset));
    if is_reset { Deed::Pass } else { Deed::Drop }
}

verified_once!(
    /// As an answer to the reply, which turns its addresses round again.
    fn make_reset(frame: TcFrame, desk: &mut Desk) -> u32 {
        let reply = &mut desk.packet;
        (reply.source, reply.destination) = (reply.destination, reply.source);
        let Some(draft) = answerable(frame, reply) else { return 0 };
        let reset = Segment { acknowledgement: 0, flags: RST, ..desk.segment };
        let length = reset.write(draft, reply);
        draft.replace(frame, reply, length, 0).is_some().into()
    }
);
