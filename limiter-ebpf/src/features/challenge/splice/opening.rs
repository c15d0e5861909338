//! What the outbound program does with the server's answer to a SYN.

use bytemuck::cast;
use limiter_common::tcp::{
    cookie::{Handshake, WINDOW_SCALE},
    options::Offer,
    splice::{Route, Shift, rescale},
};

use super::{
    super::listeners::{Listener, SMALLEST_FIRM},
    scratch::{Scratch, replace},
    table::LiveSplice,
};
use crate::{
    raw::{atomic::Word, frame::Frame, global::global_fn, tc::TcFrame},
    shared::clock,
    wire::{
        options,
        packet::Packet,
        segment::{ACK, RST, Segment},
    },
};

global_fn!(
    /// Opens the splice from the server's SYN-ACK, which may be a retransmission. Windows are scaled only
    /// if both SYNs offered that (RFC 7323, section 2.2).
    pub fn open(frame: TcFrame, scratch: &mut Scratch, splice: &LiveSplice, opened: u64) -> bool {
        let (Scratch { packet, segment, draft }, handshake) =
            (scratch, cast::<_, Handshake>(opened));
        let options = &mut draft.options;
        if !options::read(frame, packet, options) {
            return false;
        }
        let (client, server) = (handshake.terms().scale(), options::offer(options).scale());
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
            splice.shift.set_in_order(cast(shift));
        }
        splice.heard.set(clock::coarse_now().0);
        splice.pending.compare_and_swap(opened, 0);
        true
    }
);

/// `packet` is the server's.
#[inline(always)]
fn listener(packet: &Packet) -> Option<Listener> {
    Listener::at(packet.source, cast::<_, [u16; 2]>(packet.transport[0])[0])
}

global_fn!(
    /// Learns the server's MSS from the SYN-ACK that [`open`] has read. If the cookie may have named more, the
    /// agent has to correct the client.
    pub fn learn_segment_size(scratch: &Scratch, splice: &LiveSplice) {
        let Some(server) = listener(&scratch.packet) else { return };
        let size = options::offer(&scratch.draft.options).size_or_default();
        let is_smaller = if size == splice.opened().terms().offer().segment_size {
            server.takes_at_least(size);
            size < server.size()
        } else {
            server.asks_for(size)
        };
        if is_smaller {
            let route = Route { smaller_segment_size: size, ..cast(Word::get_all(&splice.route)) };
            Word::set_all(&splice.route, cast(route));
        }
    }
);

global_fn!(
    /// Likewise from the SYN-ACK for a client that was not challenged, so that the size is known when a flood begins.
    pub fn overhear_segment_size(frame: TcFrame, scratch: &mut Scratch) {
        let Scratch { packet, draft, .. } = scratch;
        if let Some(server) = listener(packet)
            && options::read(frame, packet, &mut draft.options)
        {
            // The client's SYN is not known here, so a small size may only be a copy of its own.
            match options::offer(&draft.options).size_or_default() {
                size @ ..SMALLEST_FIRM => server.takes_at_least(size),
                size => _ = server.asks_for(size),
            }
        }
    }
);

global_fn!(
    /// Sends the update that opens the client's window, and makes the frame a keep-alive, which the client must
    /// acknowledge (RFC 9293, section 3.8.4).
    ///
    /// That ACK ends the server's handshake. So the server measures the true round trip, and repeats its SYN-ACK,
    /// and with it these two, until the client has answered.
    pub fn tell_client(frame: TcFrame, scratch: &mut Scratch, splice: &LiveSplice) -> bool {
        let (answer, cookie) = (scratch.segment, splice.opened().cookie);
        let window = rescale(answer.window, 0, splice.shift().map_or(0, |shift| shift.shown_scale));
        let mut segment =
            Segment { sequence: cookie.wrapping_add(1), flags: ACK, window, ..answer };
        if !(scratch.address_onward(frame) && replace(frame, scratch, &segment, Offer::NOTHING)) {
            return false;
        }
        frame.mark_as_own();
        frame.send_copy(frame.interface());
        frame.take_own_mark();
        frame.prepare_for_reuse(scratch.packet.transport_offset);
        segment.sequence = cookie;
        replace(frame, scratch, &segment, Offer::NOTHING)
    }
);

global_fn!(
    /// The answer is from a socket that is in the way. Resets that socket and sends the SYN of `handshake`, as
    /// the client itself would (RFC 9293, section 3.5.1).
    pub fn reset_and_retry(
        frame: TcFrame,
        scratch: &mut Scratch,
        splice: &LiveSplice,
        handshake: Handshake,
    ) -> bool {
        let answer = scratch.segment;
        scratch.draft.address_to_sender(frame, &scratch.packet)
            && tell_server(frame, scratch, &answer.reply(answer.acknowledgement, 0, RST, 0))
            && tell_server(frame, scratch, &client_ack(&answer, splice, handshake))
    }
);

#[inline(always)]
fn client_ack(
    answer: &Segment,
    splice: &LiveSplice,
    Handshake { client, cookie }: Handshake,
) -> Segment {
    let route: Route = cast(splice.route.each_ref().map(|word| word.get()));
    answer.reply(client.wrapping_add(1), cookie.wrapping_add(1), ACK, route.window)
}

/// It arrives like one of the client's own, and so is shifted on its way in.
#[inline(always)]
fn tell_server(frame: TcFrame, scratch: &mut Scratch, segment: &Segment) -> bool {
    let is_sent =
        replace(frame, scratch, segment, Offer::NOTHING) && frame.receive_copy(frame.interface());
    frame.prepare_for_reuse(scratch.packet.transport_offset);
    is_sent
}
