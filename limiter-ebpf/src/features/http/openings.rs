//! Counting how clients begin on a rule's ports, so that the agent can tell when the rule cannot read them.

use limiter_common::{
    counters::{Counters, Opening},
    rule::RuleSet,
};

use crate::{
    raw::{bounds::opaque, frame::Frame, global::global_fn, tc::TcFrame},
    shared::policy,
    wire::packet::Packet,
};

#[inline(always)]
pub fn count(frame: TcFrame, rules: RuleSet, packet: &Packet, counters: &mut Counters) {
    if let Some(opening) = frame.copy(packet.payload_offset.into()).and_then(Opening::of) {
        count_opening(rules, opening as u64, counters);
    }
}

global_fn!(
    fn count_opening(rules: RuleSet, opening: u64, counters: &mut Counters) {
        policy::for_each(rules, |rule| {
            let counts = &mut counters.openings[rule.slot().index()];
            counts[opaque(opening) as usize % counts.len()] += 1;
        });
    }
);
