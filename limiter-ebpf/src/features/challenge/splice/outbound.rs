//! From the server to the client.

use bytemuck::cast;
use limiter_common::tcp::{
    cookie::{Handshake, WINDOW_SCALE},
    options::Offer,
    splice::{Route, Shift, is_between, rescale},
};

use super::{
    scratch::{Scratch, advance, pass_if, replace},
    table::{self as splices, LiveSplice},
};
use crate::{
    raw::{frame::Frame, global::global_fn, tc::TcFrame},
    shared::clock,
    verdict::Action,
    wire::{
        options, parse,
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
    let Some(splice) = splices::find(ends) else { return Action::Pass };
    let answers = |handshake: &Handshake| {
        segment.flags & ACK != 0 && segment.acknowledgement == handshake.client.wrapping_add(1)
    };
    let (pending, shift) = (splice.pending(), splice.shift());
    if segment.flags & SYN != 0 {
        if let Some(handshake) =
            pending.filter(answers).or(shift.map(|_| splice.opened()).filter(answers))
        {
            return pass_if(
                open(frame, scratch, splice, cast(handshake)) && tell_both(frame, scratch, splice),
            );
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
            // The port is closed.
            splices::remove(ends);
            return pass_if(scratch.renumber(frame, Segment { sequence: next, ..segment }));
        } else if is_bare_ack && !is_chance(&segment, pending, shift.is_some()) {
            splice.shift.set(0);
            pass_if(reset_and_retry(frame, scratch, splice, cast(pending)));
            return Action::Drop;
        } else if is_bare_ack && shift.is_some() {
            splice.pending.set(0);
        } else if is_bare_ack {
            splices::remove(ends);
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

global_fn!(
    /// Opens the splice from the server's SYN-ACK, which may be a retransmission. Windows are scaled only
    /// if both SYNs offered that (RFC 7323, section 2.2).
    fn open(frame: TcFrame, scratch: &mut Scratch, splice: &LiveSplice, opened: u64) -> bool {
        let (Scratch { packet, segment, draft }, handshake) =
            (scratch, cast::<_, Handshake>(opened));
        let options = &mut draft.options;
        if !options::read(frame, packet, options) {
            return false;
        }
        let (client, server) = (handshake.terms().offer().scale(), options::offer(options).scale());
        let shift = Shift {
            sequence: segment.sequence.wrapping_sub(handshake.cookie),
            server_scale: client.and(server).unwrap_or(0),
            shown_scale: client.map_or(0, |_| WINDOW_SCALE),
            unknown_scale: client.filter(|_| server.is_none()).unwrap_or(0),
            is_open: 1,
        };
        if splice.opened.get() != opened || splice.shift() != Some(shift) {
            let [client, server] =
                [handshake.client, handshake.cookie].map(|first| first.wrapping_add(1).into());
            [&splice.client_next, &splice.server_acknowledged]
                .iter()
                .for_each(|word| word.set(client));
            [&splice.server_next, &splice.client_acknowledged]
                .iter()
                .for_each(|word| word.set(server));
            let endings = [
                &splice.has_server_finished,
                &splice.has_server_reset,
                &splice.has_client_reset,
                &splice.client_fin,
            ];
            endings.iter().for_each(|word| word.set(0));
            splice.opened.set(opened);
            splice.shift.set(cast(shift));
        }
        splice.heard.set(clock::coarse_now().0);
        splice.pending.compare_and_swap(opened, 0);
        true
    }
);

global_fn!(
    /// Sends the server the client's ACK, and makes the frame the update that opens the client's window.
    fn tell_both(frame: TcFrame, scratch: &mut Scratch, splice: &LiveSplice) -> bool {
        let (answer, handshake) = (scratch.segment, splice.opened());
        let window = rescale(answer.window, 0, splice.shift().map_or(0, |shift| shift.shown_scale));
        let update =
            Segment { sequence: handshake.cookie.wrapping_add(1), flags: ACK, window, ..answer };
        scratch.draft.address_to_sender(frame, &scratch.packet)
            && tell_server(frame, scratch, &client_ack(&answer, splice, handshake))
            && {
                scratch.turn_round();
                replace(frame, scratch, &update, Offer::NOTHING)
            }
    }
);

global_fn!(
    /// An earlier connection's socket has answered the SYN. Resets that socket and sends the SYN again, as
    /// the client itself would (RFC 9293, section 3.5.1).
    fn reset_and_retry(
        frame: TcFrame,
        scratch: &mut Scratch,
        splice: &LiveSplice,
        pending: u64,
    ) -> bool {
        let answer = scratch.segment;
        scratch.draft.address_to_sender(frame, &scratch.packet)
            && tell_server(frame, scratch, &answer.reply(answer.acknowledgement, 0, RST, 0))
            && tell_server(frame, scratch, &client_ack(&answer, splice, cast(pending)))
    }
);

#[inline(always)]
fn client_ack(
    answer: &Segment,
    splice: &LiveSplice,
    Handshake { client, cookie }: Handshake,
) -> Segment {
    let route: Route = cast(splice.route.each_ref().map(|word| word.get()));
    answer.reply(client.wrapping_add(1), cookie.wrapping_add(1), ACK, route.window as u16)
}

/// It arrives like one of the client's own, and so is shifted on its way in.
#[inline(always)]
fn tell_server(frame: TcFrame, scratch: &mut Scratch, segment: &Segment) -> bool {
    let is_sent =
        replace(frame, scratch, segment, Offer::NOTHING) && frame.receive_copy(frame.interface());
    frame.prepare_for_reuse(scratch.packet.transport_offset);
    is_sent
}
