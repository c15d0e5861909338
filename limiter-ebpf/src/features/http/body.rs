//! Following the [`Body`] of each request of a proxy, so that nothing in it is taken for a request.

use limiter_common::{http::Body, tcp::ends::Ends};

use super::exchange::Exchange;
use crate::{
    raw::{frame::Frame, global::global_fn, maps::copy_out, repeat::repeat, tc::TcFrame},
    shared::{
        maps::BODIES,
        policy::{patterns, rules_for_port},
    },
    wire::packet::Packet,
};

/// Enough for a GRO frame of 64 KiB that has nothing but the sizes of chunks.
const MOST_BYTES_FED: u32 = 1 << 16;

global_fn!(
    /// Moves the `exchange` past what the segment has of the last request's body. True if that is all of it.
    ///
    /// A server may answer before it has read a body. The proxy's next request then follows that in one segment.
    pub fn skip_body(frame: TcFrame, packet: &Packet, exchange: &mut Exchange) -> bool {
        let Some(body) = copy_out(&BODIES, packet.ends()) else { return false };
        exchange.body = body;
        follow(frame, packet, exchange);
        let (body, sequence) = (&exchange.body, exchange.segment.sequence);
        let is_after = sequence.wrapping_sub(body.next) as i32 >= 0;
        if is_after {
            forget_body(packet);
        } else {
            remember_body(packet, body);
        }
        let skipped = if body.contains(sequence) { body.next.wrapping_sub(sequence) } else { 0 };
        exchange.start = exchange.start.wrapping_add(skipped);
        exchange.offset = exchange.offset.wrapping_add(skipped);
        skipped >= packet.payload_length()
    }
);

global_fn!(
    /// Call it when the scanner has found the end of a head in this segment.
    pub fn begin_body(frame: TcFrame, packet: &Packet, exchange: &mut Exchange) {
        let head_length = exchange.head_end.wrapping_sub(packet.payload_offset.into());
        let start = exchange.segment.sequence.wrapping_add(head_length);
        let Some(body) = exchange.scanner.fields.announced.body(start) else { return };
        // A head that comes again must not undo what has been followed since.
        if copy_out(&BODIES, packet.ends()).is_none_or(|known| known.start != start) {
            exchange.body = body;
            follow(frame, packet, exchange);
            remember_body(packet, &exchange.body);
        }
    }
);

#[inline(always)]
fn follow(frame: TcFrame, packet: &Packet, exchange: &mut Exchange) {
    repeat(MOST_BYTES_FED, || feed_byte(frame, packet, exchange));
}

global_fn!(
    /// False once the segment has no more to feed.
    fn feed_byte(frame: TcFrame, packet: &Packet, exchange: &mut Exchange) -> bool {
        let (body, sequence) = (&mut exchange.body, exchange.segment.sequence);
        if !body.skip_data(sequence.wrapping_add(packet.payload_length())) {
            return false;
        }
        let place =
            Some(body.next.wrapping_sub(sequence)).filter(|&it| it < packet.payload_length());
        let byte =
            place.and_then(|place| frame.copy::<[u8; 1]>(u32::from(packet.payload_offset) + place));
        match byte {
            Some([byte]) => body.feed(byte),
            None => body.give_up(),
        }
        byte.is_some()
    }
);

global_fn!(
    fn remember_body(packet: &Packet, followed: &Body) {
        BODIES.insert(packet.ends(), *followed, 0).ok();
    }
);

global_fn!(
    pub fn forget_body(packet: &Packet) {
        BODIES.remove(packet.ends()).ok();
    }
);

/// On loopback the server's segments arrive at the hook too. They tell whether it has agreed to an upgrade.
#[inline(always)]
pub fn note_if_response(frame: TcFrame, packet: &Packet) {
    if !(patterns().by_header & rules_for_port(packet.source_port())).is_empty()
        && packet.payload_length() > 0
    {
        note_response(frame, packet);
    }
}

global_fn!(
    fn note_response(frame: TcFrame, packet: &Packet) {
        let Ends { client, server, family, ports } = packet.ends();
        let ends = Ends { client: server, server: client, family, ports: ports.rotate_left(16) };
        let Some(mut body) = copy_out(&BODIES, ends).filter(Body::may_upgrade) else { return };
        let status = u32::from(packet.payload_offset) + "HTTP/1.1 ".len() as u32;
        body.note_status(frame.copy(status).unwrap_or_default());
        BODIES.insert(ends, body, 0).ok();
    }
);
