//! What the kernel remembers of an HTTP connection: its last request, and what became of it.

use bytemuck::{Pod, Zeroable};

use crate::{rule::RuleSet, state::RuleId, time::Moment};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Flow {
    /// When a delayed request is due, or when a connection that got our response is forgotten.
    pub until: Moment,
    /// A digest of what the request was charged for. Zero if the limiter answered the request itself.
    pub charges: u64,
    /// The rules that have yet to admit it, if one dropped it after others had charged it.
    pub unpaid: RuleSet,
    /// The sequence number of the request's first byte, or of the segment that we answered.
    pub sequence: u32,
    /// The remaining fields describe our response, so that we can send it again if it is lost.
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

    /// Whether this is a retransmission of the request. With other `charges` it is a new request, sent
    /// in the place of one that the server discarded.
    #[inline(always)]
    pub fn was_charged(&self, sequence: u32, charges: u64) -> bool {
        charges != 0 && self.charges == charges && self.sequence == sequence
    }

    /// Whether the connection got our response, and `acknowledgement` is for a part of that. The number
    /// must fit, so that a forged request cannot silence someone else's connection.
    #[inline(always)]
    pub fn is_closing(&self, acknowledgement: u32, now: Moment) -> bool {
        let past_start = |sequence: u32| sequence.wrapping_sub(self.response_start);
        self.charges == 0
            && now < self.until
            && past_start(acknowledgement) <= past_start(self.response_end)
    }
}
