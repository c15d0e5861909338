//! The packet in hand. It is apart from the pipeline's context, since a reply that the pipeline sends
//! meets the outbound program while that is in use.

use aya_ebpf::macros::map;
use bytemuck::{Zeroable, cast, cast_slice};
use limiter_common::tcp::options::Offer;

use super::table::issuer;
use crate::{
    raw::{atomic::Word, frame::Frame, global::global_fn, per_cpu::PerCpu, tc::TcFrame},
    verdict::Action,
    wire::{
        checksum::Sum,
        draft::Draft,
        packet::Packet,
        segment::{OptionWords, Segment},
    },
};

#[map]
pub static SPLICE_SCRATCH: PerCpu<Scratch> = PerCpu::new();

#[derive(Zeroable)]
#[repr(C)]
pub struct Scratch {
    pub packet: Packet,
    pub segment: Segment,
    pub draft: Draft,
}

impl Scratch {
    /// False if the packet has no TCP header.
    #[inline(always)]
    pub fn take_segment(&mut self) -> bool {
        Segment::of(&self.packet).map(|segment| self.segment = segment).is_some()
    }

    /// Addresses the draft to where the frame is going.
    #[inline(always)]
    pub fn address_onward(&mut self, frame: TcFrame) -> bool {
        let is_addressed = self.draft.address_to_sender(frame, &self.packet);
        self.turn_round();
        is_addressed
    }

    /// Swaps the draft's source and destination.
    #[inline(always)]
    pub fn turn_round(&mut self) {
        self.draft.turn_round();
        (self.packet.source, self.packet.destination) =
            (self.packet.destination, self.packet.source);
    }

    /// Gives the frame the numbers and the window of `new`.
    #[inline(always)]
    pub fn renumber(&self, frame: TcFrame, new: Segment) -> bool {
        let start = u32::from(self.packet.transport_offset);
        let [old, new] = [self.segment, new].map(|segment| segment.numbers());
        frame.store(start + 4, size_of_val(&new) as u32, cast_slice(&new))
            && self.mend_checksum(frame, Sum::of(&old), Sum::of(&new))
    }

    /// Updates the checksum for words whose sum went from `old` to `new` (RFC 1624).
    #[inline(always)]
    pub fn mend_checksum(&self, frame: TcFrame, old: Sum, new: Sum) -> bool {
        const CHECKSUM: u32 = 16;
        frame.add_to_checksum(u32::from(self.packet.transport_offset) + CHECKSUM, new.less(old))
    }
}

/// Makes the frame this segment, addressed as the draft is.
#[inline(always)]
pub fn replace(frame: TcFrame, scratch: &mut Scratch, segment: &Segment, offer: Offer) -> bool {
    replace_frame(frame, scratch, segment, cast(offer))
}

global_fn!(
    fn replace_frame(frame: TcFrame, scratch: &mut Scratch, segment: &Segment, offer: u32) -> bool {
        let Scratch { packet, draft, .. } = scratch;
        let length =
            segment.write_options(draft, packet, &OptionWords(cast::<_, Offer>(offer).words()));
        draft.replace(frame, packet, length, 0).is_some()
    }
);

/// Moves a sequence number on, and never back.
#[inline(always)]
pub fn advance(word: &Word, number: u32) {
    if number.wrapping_sub(word.get() as u32) as i32 > 0 {
        word.set(number.into());
    }
}

/// A packet that could not be shifted would only confuse its receiver.
#[inline(always)]
pub fn pass_if(is_rewritten: bool) -> Action {
    if let Some(issuer) = issuer().filter(|_| !is_rewritten) {
        issuer.failures.fetch_add(1);
    }
    if is_rewritten { Action::Pass } else { Action::Drop }
}
