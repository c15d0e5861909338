//! Making a refused request into its response.

use bytemuck::{cast_slice, cast_slice_mut};
use limiter_common::{
    counters::{Failure, PerCpu},
    http::Piece,
    rule::{Action, Slot},
};

use super::Desk;
use crate::{
    act::{
        checksum::Sum,
        reject::answerable,
        segment::{ACK, FIN, PSH, Segment, Stamps},
    },
    charge,
    raw::{frame::TcFrame, opaque, policy, requests, rewrite::Rewrite, verified_once},
};

/// A number in decimal, and zeros after it.
pub type Digits = [u32; 4];

verified_once!(
    /// Makes the frame what the desk's flow describes, and notes where that ends. Zero if it cannot or may not.
    pub fn make_response(frame: TcFrame, desk: &mut Desk, cpu: &mut PerCpu) -> u32 {
        let slot = Slot::of_index(opaque(desk.flow.slot.into()) as u32);
        let rule = policy::rule(slot);
        // A reload may have come since the first response.
        let is_current = rule.id == desk.flow.rule && rule.action == Action::Respond;
        let Some(response) = requests::response(slot).filter(|_| is_current) else { return 0 };
        let Some(draft) = answerable(frame, &desk.packet).filter(|_| charge::admits_reply()) else {
            return 0;
        };

        let head = response.head;
        let tail =
            if desk.flow.omits_body != 0 { response.tail_without_body } else { response.tail };
        let digit_count = spell_retry_after(desk);
        let tail_start = head.length + digit_count;
        let length = tail_start + tail.length;
        let sum_of = |piece: Piece| Sum(piece.sum.into());
        let sum =
            sum_of(head) + Sum::of(&desk.digits).at(head.length) + sum_of(tail).at(tail_start);
        desk.flow.response_end = desk.flow.response_start.wrapping_add(length + 1);
        desk.stamps = Stamps::echoing(frame, &desk.packet);

        let segment = reply(desk, desk.flow.response_start, ACK | PSH | FIN);
        let header_length = segment.write_with(draft, &desk.packet, &desk.stamps, (length, sum));
        let made = draft.replace(frame, &desk.packet, header_length, length).is_some_and(|data| {
            frame.store(data, head.length, &response.head_bytes)
                && frame.store(data + head.length, digit_count, cast_slice(&desk.digits))
                && frame.store(data + tail_start, tail.length, &response.tail_bytes)
        });
        cpu.totals.failures[Failure::Reply as usize] += u64::from(!made);
        made.into()
    }
);

verified_once!(
    /// Makes the frame an acknowledgement of itself.
    pub fn make_acknowledgement(frame: TcFrame, desk: &mut Desk) -> u32 {
        let Some(draft) = answerable(frame, &desk.packet) else { return 0 };
        desk.stamps = Stamps::echoing(frame, &desk.packet);
        let segment = reply(desk, desk.flow.response_end, ACK);
        let length = segment.write_with(draft, &desk.packet, &desk.stamps, (0, Sum::default()));
        draft.replace(frame, &desk.packet, length, 0).is_some().into()
    }
);

#[inline(always)]
fn reply(Desk { segment, packet, .. }: &Desk, sequence: u32, flags: u8) -> Segment {
    Segment {
        ports: segment.ports.rotate_left(16),
        sequence,
        acknowledgement: segment.end(packet),
        flags,
    }
}

verified_once!(
    /// Returns how many digits it has.
    fn spell_retry_after(desk: &mut Desk) -> u32 {
        desk.digits = [0; _];
        let digits: &mut [u8] = cast_slice_mut(&mut desk.digits);
        let (seconds, mut count) = (desk.flow.retry_after_seconds, 0);
        for place in
            [1_000_000_000, 100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1000, 100, 10, 1]
        {
            if seconds >= place {
                digits[opaque(count) as usize % size_of::<Digits>()] =
                    b'0' + (seconds / place % 10) as u8;
                count += 1;
            }
        }
        count as u32
    }
);
