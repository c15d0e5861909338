//! The packet in hand. It is apart from the pipeline's context, since a reply that the pipeline sends
//! meets the outbound program while that is in use.

use aya_ebpf::macros::map;
use bytemuck::{Zeroable, cast, cast_slice};
use limiter_common::{
    settings::PacketKind,
    tcp::options::{Offer, Options},
};

use crate::{
    raw::{atomic::Word, frame::Frame, global::global_fn, maps::PerCpu, tc::TcFrame},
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
    pub options: Options,
    pub draft: Draft,
}

impl Scratch {
    /// False if the packet has no TCP header.
    #[inline(always)]
    pub fn read_segment(&mut self, frame: TcFrame) -> bool {
        matches!(self.packet.kind, PacketKind::Tcp | PacketKind::TcpOpening)
            && Segment::read(frame, &self.packet).map(|segment| self.segment = segment).is_some()
    }

    /// Has the draft go where the frame is going.
    #[inline(always)]
    pub fn address_onward(&mut self, frame: TcFrame) -> bool {
        let is_addressed = self.draft.address_to_sender(frame, &self.packet);
        self.turn_round();
        is_addressed
    }

    /// Has the draft go the other way.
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
