//! What is remembered of a connection: its last request, and what became of it.

use aya_ebpf::{macros::map, maps::LruHashMap};
use bytemuck::{Pod, Zeroable};
use limiter_common::{rule::RuleSet, state::RuleId, tcp::ends::Ends, time::Moment};

use crate::{
    raw::{global::global_fn, maps::copy_out},
    wire::{
        packet::Packet,
        segment::{ACK, SYN, Segment},
    },
};

#[map]
static FLOWS: LruHashMap<Ends, Flow> = LruHashMap::with_max_entries(1, 0);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Flow {
    /// When a charged request is due, or when an answered one's connection is forgotten.
    pub until: Moment,
    /// Of what the request was charged for. Zero for one that was answered from here.
    pub charges: u64,
    /// The rules that have yet to admit it, if one dropped it after others were paid.
    pub unpaid: RuleSet,
    /// Of the request's first byte, or of the segment that was answered.
    pub sequence: u32,
    /// The rest is of an answered request: enough to send the same response again.
    pub response_start: u32,
    pub response_end: u32,
    pub retry_after_seconds: u32,
    pub rule: RuleId,
    pub slot: u16,
    pub omits_body: u16,
}

impl Flow {
    #[inline(always)]
    pub fn charged(sequence: u32, charges: u64, unpaid: RuleSet, due: Moment) -> Self {
        Self { until: due, charges, unpaid, sequence, ..Self::zeroed() }
    }

    /// With other `charges` it is another request, sent in the place of one that the server discarded.
    #[inline(always)]
    pub fn was_charged(&self, sequence: u32, charges: u64) -> bool {
        charges != 0 && self.charges == charges && self.sequence == sequence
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

global_fn!(
    /// A SYN starts afresh, or a client could open each connection at the same sequence number.
    pub fn recall(packet: &Packet, segment: &Segment, into: &mut Flow) {
        *into = match copy_out(&FLOWS, segment.ends(packet)) {
            Some(flow) if segment.flags & SYN == 0 => flow,
            Some(_) => {
                FLOWS.remove(segment.ends(packet)).ok();
                Flow::zeroed()
            }
            None => Flow::zeroed(),
        };
    }
);

global_fn!(
    /// The table makes room by itself, and a flow that is not kept costs only a second charge.
    pub fn remember(packet: &Packet, segment: &Segment, flow: &Flow) {
        // By value, because Linux 6.1 takes both only from the stack.
        FLOWS.insert(segment.ends(packet), *flow, 0).ok();
    }
);
