//! What is remembered of a connection: its last request, and what became of it.

use bytemuck::Zeroable;
use limiter_common::{
    rule::RuleSet,
    state::{Address, Family, RuleId},
    time::Moment,
};

use super::Desk;
use crate::{
    act::segment::{ACK, SYN, Segment},
    raw::{requests, verified_once},
};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ends {
    addresses: [Address; 2],
    family: Family,
    ports: u32,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Flow {
    /// When a charged request is due, or when an answered one's connection is forgotten.
    pub until: Moment,
    /// Of what the request was charged for. Zero for one that was answered from here.
    pub charges: u64,
    /// The rules that have yet to admit it, if one dropped it after others were paid.
    pub unpaid: RuleSet,
    /// Of the request's first byte.
    pub sequence: u32,
    /// The rest is of an answered request: enough to send the same response again.
    pub response_start: u32,
    pub response_end: u32,
    pub retry_after_seconds: u32,
    pub rule: RuleId,
    pub slot: u16,
    pub omits_body: u16,
}

/// Data in a SYN comes again after it, if the server does not take it at once.
#[inline(always)]
fn first_byte(segment: &Segment) -> u32 {
    segment.sequence.wrapping_add((segment.flags & SYN != 0).into())
}

impl Flow {
    #[inline(always)]
    pub fn charged(segment: &Segment, charges: u64, unpaid: RuleSet, due: Moment) -> Self {
        Self { until: due, charges, unpaid, sequence: first_byte(segment), ..Self::zeroed() }
    }

    /// With other `charges` it is another request, sent in the place of one that the server discarded.
    #[inline(always)]
    pub fn was_charged(&self, segment: &Segment, charges: u64) -> bool {
        charges != 0 && self.charges == charges && self.sequence == first_byte(segment)
    }

    /// Whether the segment is of a connection that got a response from here. Its acknowledgement must
    /// fit, so that a forged request cannot silence someone else's connection.
    #[inline(always)]
    pub fn is_closing(&self, segment: &Segment, now: Moment) -> bool {
        let past_start = |sequence: u32| sequence.wrapping_sub(self.response_start);
        self.charges == 0
            && now < self.until
            && segment.flags & ACK != 0
            && past_start(segment.acknowledgement) <= past_start(self.response_end)
    }
}

#[inline(always)]
fn ends(Desk { packet, segment, .. }: &Desk) -> Ends {
    Ends {
        addresses: [packet.source, packet.destination],
        family: packet.family,
        ports: segment.ports,
    }
}

verified_once!(
    /// A SYN starts afresh, or a client could open each connection at the same sequence number.
    pub fn recall(desk: &mut Desk) -> u32 {
        desk.flow = match requests::flow(ends(desk)) {
            Some(flow) if desk.segment.flags & SYN == 0 => flow,
            Some(_) => {
                requests::forget_flow(ends(desk));
                Flow::zeroed()
            }
            None => Flow::zeroed(),
        };
        0
    }
);

verified_once!(
    pub fn remember(desk: &Desk) -> u32 {
        requests::keep_flow(ends(desk), desk.flow);
        0
    }
);
