//! Making a refused request into its response.

use bytemuck::{cast_slice, cast_slice_mut};
use limiter_common::{
    counters::{Counters, Failure},
    http::Piece,
    rule::{Action, Slot},
};

use super::exchange::Exchange;
use crate::{
    facts::Facts,
    raw::{bounds::opaque, frame::Frame, global::global_fn, tc::TcFrame},
    shared::{maps::RESPONSES, policy},
    store::budgets,
    wire::{
        checksum::Sum,
        draft::Draft,
        packet::Packet,
        segment::{ACK, FIN, OptionWords, PSH, Segment},
    },
};

global_fn!(
    /// Makes the frame what the flow describes, and notes where that ends. False if it cannot or may not.
    pub fn make_response(
        frame: TcFrame,
        facts: &Facts,
        exchange: &mut Exchange,
        draft: &mut Draft,
        counters: &mut Counters,
    ) -> bool {
        let packet = &facts.packet;
        let slot = Slot::of_index(opaque(exchange.flow.slot.into()) as u32);
        let rule = policy::rule_in(slot);
        // A reload may have come since the first response.
        let is_current = rule.id == exchange.flow.rule && rule.action == Action::Respond;
        let response = RESPONSES.get(slot.index() as u32).filter(|_| is_current);
        let Some(response) = response else { return false };
        if !draft.address_to_sender(frame, packet) || !budgets::admits_reply(facts.clock.now()) {
            return false;
        }

        let head = response.head;
        let tail =
            if exchange.flow.omits_body != 0 { response.tail_without_body } else { response.tail };
        let digit_count = spell_retry_after(exchange);
        let Exchange { segment, flow, stamps, digits, .. } = exchange;
        let tail_start = head.length + digit_count;
        let length = tail_start + tail.length;
        let sum_of = |piece: Piece| Sum(piece.sum.into());
        let sum = sum_of(head) + Sum::of(digits).at(head.length) + sum_of(tail).at(tail_start);
        flow.response_end = flow.response_start.wrapping_add(length + 1);
        *stamps = OptionWords::echoing_timestamps(frame, packet);

        let reply = reply(segment, packet, flow.response_start, ACK | PSH | FIN);
        let header_length = reply.write_with(draft, packet, stamps, (length, sum));
        let is_made = draft.replace(frame, packet, header_length, length).is_some_and(|data| {
            frame.store(data, head.length, &response.head_bytes)
                && frame.store(data + head.length, digit_count, cast_slice(digits))
                && frame.store(data + tail_start, tail.length, &response.tail_bytes)
        });
        counters.fail(Failure::Reply, !is_made);
        is_made
    }
);

global_fn!(
    /// Makes the frame an acknowledgement of itself.
    pub fn make_acknowledgement(
        frame: TcFrame,
        packet: &Packet,
        exchange: &mut Exchange,
        draft: &mut Draft,
    ) -> bool {
        draft.address_to_sender(frame, packet) && {
            exchange.stamps = OptionWords::echoing_timestamps(frame, packet);
            let reply = reply(&exchange.segment, packet, exchange.flow.response_end, ACK);
            let length = reply.write_with(draft, packet, &exchange.stamps, (0, Sum::default()));
            draft.replace(frame, packet, length, 0).is_some()
        }
    }
);

#[inline(always)]
fn reply(segment: &Segment, packet: &Packet, sequence: u32, flags: u8) -> Segment {
    segment.reply(sequence, segment.end(packet), flags, u16::MAX)
}

global_fn!(
    /// Returns how many digits it has.
    fn spell_retry_after(exchange: &mut Exchange) -> u32 {
        exchange.digits = [0; _];
        let digits: &mut [u8] = cast_slice_mut(&mut exchange.digits);
        let (seconds, mut count) = (exchange.flow.retry_after_seconds, 0);
        for place in
            [1_000_000_000, 100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1000, 100, 10, 1]
        {
            if seconds >= place {
                digits[opaque(count) as usize % digits.len()] = b'0' + (seconds / place % 10) as u8;
                count += 1;
            }
        }
        count as u32
    }
);
