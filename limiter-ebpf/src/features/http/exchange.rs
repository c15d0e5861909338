//! The HTTP program's working memory for one segment.

use aya_ebpf::macros::map;
use bytemuck::Zeroable;
use limiter_common::{
    http::{Body, Flow, Head, Scanner},
    rule::RuleSet,
    tcp::ends::Ends,
    time::Moment,
};

use crate::{
    raw::per_cpu::PerCpu,
    wire::segment::{ACK, OptionWords, SYN, Segment},
};

#[map]
pub static EXCHANGE: PerCpu<Exchange> = PerCpu::new();

pub const CHUNK: u32 = 64;

#[derive(Zeroable)]
#[repr(C)]
pub struct Exchange {
    pub segment: Segment,
    pub stamps: OptionWords,
    pub flow: Flow,
    pub ends: Ends,
    pub head: Head,
    pub body: Body,
    /// The sequence number at which the request starts.
    pub start: u32,
    /// The part of the frame that the scanner has yet to be fed.
    pub offset: u32,
    pub end: u32,
    /// Where in the frame the last byte that the scanner has been fed ends.
    pub head_end: u32,
    /// The rules that count requests and fit the segment's addresses and port.
    pub candidates: RuleSet,
    /// Those of them that count the request at this segment.
    pub met: RuleSet,
    /// The bytes that the scanner is being fed.
    pub chunk: [u8; CHUNK as usize],
    /// The rules whose method fits, and those whose path does.
    pub by_method: RuleSet,
    pub by_path: RuleSet,
    /// `Retry-After` in decimal, and zeros after it.
    pub digits: [u32; 4],
    pub scanner: Scanner,
}

impl Exchange {
    /// How many bytes of the segment's data come before `start`.
    #[inline(always)]
    pub fn skipped(&self) -> u32 {
        let first = self.segment.sequence.wrapping_add((self.segment.flags & SYN != 0).into());
        self.start.wrapping_sub(first)
    }

    /// Whether the segment belongs to a connection that has had our response.
    #[inline(always)]
    pub fn is_closing(&self, now: Moment) -> bool {
        self.segment.flags & ACK != 0 && self.flow.is_closing(self.segment.acknowledgement, now)
    }
}
