//! From the server to the client.

use bytemuck::cast;
use limiter_common::tcp::{
    cookie::Handshake,
    splice::{is_between, rescale},
};

use super::{
    decoy,
    opening::{learn_segment_size, open, overhear_segment_size, reset_and_retry, tell_client},
    scratch::{Scratch, advance, pass_if},
    table::{self as splices, LiveSplice},
};
use crate::{
    raw::tc::TcFrame,
    shared::clock,
    verdict::Action,
    wire::{
        parse,
        segment::{ACK, FIN, RST, SYN, Segment},
    },
};

/// More than either end has in flight.
const NEAR: u32 = 1 << 24;

#[inline(always)]
pub fn translate(frame: TcFrame, is_l3: bool, scratch: &mut Scratch) -> Action {
    if !parse::frame(frame, is_l3, &mut scratch.packet) || !scratch.take_segment() {
        return Action::Pass;
    }
    let (segment, ends) = (scratch.segment, scratch.packet.ends().reversed());
    let Some(splice) = splices::find(ends) else {
        if segment.flags & (SYN | ACK) == SYN | ACK {
            overhear_segment_size(frame, scratch);
        }
        return Action::Pass;
    };
    let answers = |handshake: &Handshake| {
        segment.flags & ACK != 0 && segment.acknowledgement == handshake.client.wrapping_add(1)
    };
    let (pending, shift) = (splice.pending(), splice.shift());
    if segment.flags & SYN != 0 {
        if let Some(handshake) =
            pending.filter(answers).or(shift.map(|_| splice.opened()).filter(answers))
        {
            if !open(frame, scratch, splice, cast(handshake)) {
                return pass_if(false);
            }
            learn_segment_size(scratch, splice);
            return pass_if(tell_client(frame, scratch, splice));
        } else if let Some(pending) =
            pending.filter(|&it| decoy::before(segment.acknowledgement, it).is_some())
        {
            pass_if(reset_and_retry(frame, scratch, splice, pending));
            return Action::Drop;
        } else if pending.is_none() {
            // The ports now belong to a connection that was not challenged.
            splices::remove(ends);
        }
        return Action::Pass;
    }
    if let Some(pending) = pending {
        let (next, is_bare_ack) = (
            pending.cookie.wrapping_add(1),
            segment.flags == ACK && scratch.packet.payload_length() == 0,
        );
        if segment.flags & RST != 0 && answers(&pending) {
            splices::note_closed_port(ends, splice);
            return pass_if(scratch.renumber(frame, Segment { sequence: next, ..segment }));
        } else if is_bare_ack && !is_chance(&segment, pending, shift.is_some()) {
            splice.shift.set(0);
            pass_if(reset_and_retry(
                frame,
                scratch,
                splice,
                decoy::after(segment.acknowledgement, pending),
            ));
            return Action::Drop;
        } else if is_bare_ack && shift.is_some() {
            splice.pending.set(0);
        } else if is_bare_ack {
            // The entry stays with no shift, so that a retransmission does not pass for a cookie again.
            splice.opened.set(cast(pending));
            splice.pending.set_in_order(0);
        }
    }
    let Some(shift) = shift else { return Action::Pass };
    let sequence = segment.sequence.wrapping_sub(shift.sequence);
    let window = rescale(segment.window, shift.server_scale, shift.shown_scale);
    let shifted = Segment { sequence, window, ..segment };
    track(&shifted, shifted.end(&scratch.packet), splice);
    splices::remove_if_over_and_untended(ends, splice);
    pass_if(scratch.renumber(frame, shifted))
}

/// A server that answers a SYN with a bare ACK already has a socket on these ports (RFC 5961, section 4.2).
/// True if that socket is the very connection whose ACK passed for a cookie by chance, and not an earlier one.
#[inline(always)]
fn is_chance(answer: &Segment, Handshake { client, cookie }: Handshake, is_spliced: bool) -> bool {
    let (Segment { sequence, acknowledgement, .. }, next) = (*answer, client.wrapping_add(1));
    // Of a spliced connection, the ACKs for what is in flight are never taken for cookies.
    let may_be_in_flight = !is_spliced
        && is_between(cookie, sequence, cookie.wrapping_add(NEAR))
        && is_between(next.wrapping_sub(NEAR), acknowledgement, next);
    may_be_in_flight || is_between(client, acknowledgement, next)
}

#[inline(always)]
fn track(segment: &Segment, end: u32, splice: &LiveSplice) {
    let (first, last) = (splice.client_acknowledged.get() as u32, splice.server_next.get() as u32);
    // Behind DNAT, the host itself resets a stray segment, which anyone could have sent.
    let is_reset = segment.flags & RST != 0 && is_between(first, segment.sequence, last);
    if is_reset {
        splice.has_server_reset.set(1);
    } else if segment.flags & RST == 0 {
        splice.has_server_reset.set(0);
        splice.has_client_reset.set(0);
        advance(&splice.server_next, end);
        advance(&splice.server_acknowledged, segment.acknowledgement);
    }
    if splice.pending().is_none() && (is_reset || segment.flags & RST == 0) {
        splice.heard.set(clock::coarse_now().0);
    }
    if segment.flags & FIN != 0 {
        splice.has_server_finished.set(1);
    }
}
