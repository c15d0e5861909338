//! Rewriting a refused packet into a reply to its sender.

pub mod reject;
mod truncate;

use limiter_common::{counters::Counters, rule::Action};

use crate::{
    facts::Facts,
    raw::{frame::Frame, tc::TcFrame},
    shared::policy::{RuleRef, settings},
    wire::draft::Draft,
};

/// Makes the reply that the rule's action asks for. False if the packet gets none.
#[inline(always)]
pub fn answer(
    frame: impl Frame,
    rule: RuleRef,
    facts: &Facts,
    draft: &mut Draft,
    counters: &mut Counters,
) -> bool {
    if settings().truncates && rule.action == Action::Truncate {
        truncate::truncate(frame, facts, draft, counters)
    } else {
        settings().answers && reject::reject(frame, facts, draft, counters)
    }
}

/// Call it before a reply leaves from a TC hook, so that the outbound splice program leaves it alone.
#[inline(always)]
pub fn mark(frame: TcFrame) {
    if settings().splices {
        frame.mark_as_own();
    }
}
