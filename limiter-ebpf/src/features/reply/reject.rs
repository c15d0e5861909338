//! Making a refused packet into a TCP reset or an ICMP port-unreachable.

use bytemuck::{cast_slice, cast_slice_mut};
use limiter_common::{
    counters::{Counters, Failure},
    state::Family,
};
use network_types::udp::UdpHdr;

use crate::{
    facts::Facts,
    raw::{frame::Frame, global::global_fn},
    store::budgets,
    wire::{
        checksum::Sum,
        draft::Draft,
        packet::{ICMP, ICMPV6, Packet},
        segment::{RST, Segment},
    },
};

const ICMP_LENGTH: u32 = 8;

global_fn!(
    /// False if the packet is not to be answered, or could not be.
    pub fn reject(
        frame: impl Frame,
        facts: &Facts,
        draft: &mut Draft,
        counters: &mut Counters,
    ) -> bool {
        let packet = &facts.packet;
        // XDP would send a GRO frame back still marked as one.
        let is_stuck_in_gro = frame.gso_size().is_none() && packet.segments > 1;
        if is_stuck_in_gro || !draft.address_to_sender(frame, packet) {
            return false;
        }
        let is_replaced = if packet.kind.is_udp() {
            let quoted = packet.header_length();
            let fits = quoted <= packet.length && quoted as usize <= size_of_val(&draft.quote);
            if !fits || !budgets::admits_reply(facts.clock.now()) {
                return false;
            }
            port_unreachable(frame, packet, draft, quoted)
        } else {
            // A reset is never answered (RFC 9293, section 3.5.2).
            let refused = Segment::of(packet).filter(|segment| segment.flags & RST == 0);
            let Some(refused) = refused.filter(|_| budgets::admits_reply(facts.clock.now())) else {
                return false;
            };
            let length = refused.reset(packet).write(draft, packet);
            draft.replace(frame, packet, length, 0).is_some()
        };
        counters.fail(Failure::Reply, !is_replaced);
        is_replaced
    }
);

/// Quotes the IP and UDP headers, which is all that the sender needs to find its socket.
#[inline(always)]
fn port_unreachable(frame: impl Frame, packet: &Packet, draft: &mut Draft, quoted: u32) -> bool {
    const { assert!(UdpHdr::LEN == 8, "ICMP asks for eight bytes past the IP header") };
    draft.quote = [0; _];
    if !frame.load(packet.network_offset.into(), quoted, cast_slice_mut(&mut draft.quote)) {
        return false;
    }
    let length = ICMP_LENGTH + quoted;
    let (protocol, kind_and_code, pseudo_header) = if packet.family == Family::V4 {
        (ICMP, [3, 3, 0, 0], Sum::default())
    } else {
        (ICMPV6, [1, 4, 0, 0], Sum::of_pseudo_header(packet, ICMPV6, length))
    };
    let start = u32::from_ne_bytes(kind_and_code);
    // Summed whole, the quote would be loaded all at once, for which the stack is too small.
    let used = draft.quote.chunks(4).zip((0..).step_by(16)).take_while(|&(_, at)| at < quoted);
    let sum = used.fold(Sum::of(&[start]) + pseudo_header, |sum, (words, _)| sum + Sum::of(words));
    (draft.transport[0], draft.transport[1]) = (start | sum.in_second_half(), 0);
    draft.enclose(packet, protocol, length);
    let data = draft.replace(frame, packet, ICMP_LENGTH, quoted);
    data.is_some_and(|offset| frame.store(offset, quoted, cast_slice(&draft.quote)))
}
