//! The buckets that belong to no key. They sit in arrays, where nothing evicts them.
//!
//! Ordering: a budget is one word. While a [`SourceBudget`] changes hands, another CPU may judge one packet
//! by the former owner's state, on any machine.

use limiter_common::{
    meter::{Decision, Meter, State},
    state::{self, RuleId},
    time::Moment,
};

use super::bucket;
use crate::{
    raw::{atomic::Word, global::global_fn},
    shared::{
        maps::{BUDGETS, LiveBucket},
        policy::{RuleRef, settings},
    },
};

/// An entry in an array that is indexed by a hash of the source. A source that finds another source's
/// budget there replaces it with a full one, so that nobody pays for someone else.
#[repr(C)]
pub struct SourceBudget {
    owner: Word,
    state: Word,
}

impl SourceBudget {
    /// Its state, for the source with this hash.
    #[inline(always)]
    pub fn claim(&self, source: u64) -> &Word {
        if self.owner.get() != source && self.owner.swap(source) != source {
            self.state.set(State::FRESH.0);
        }
        &self.state
    }
}

#[inline(always)]
pub fn get(index: u16) -> Option<&'static LiveBucket> {
    BUDGETS.get(index.into()).map(|budget| &budget.bucket)
}

/// Takes one token of the rule's `new_key_rate`, for a key with this `id`. Like [`take`], without its copy of
/// the meter on the stack.
#[inline(always)]
pub fn admits_new_key(rule: RuleRef, id: RuleId, now: Moment) -> bool {
    get(rule.budget + u16::from(!id.is_for_quic())).is_none_or(|LiveBucket { state, .. }| {
        rule.new_keys.admits(State(state.get()), 1, now) && spend_new_key(rule, state, now)
    })
}

global_fn!(
    fn spend_new_key(rule: RuleRef, word: &Word, now: Moment) -> bool {
        matches!(bucket::spend(&rule.new_keys, word, 1, now), Decision::Admit { .. })
    }
);

/// Takes one token of `reply_rate`.
#[inline(always)]
pub fn admits_reply(now: Moment) -> bool {
    get(state::REPLY_BUDGET).is_none_or(|budget| take(&settings().replies, &budget.state, 1, now))
}

/// Takes `units` from any word. A refusal makes no call, since floods are refused here.
#[inline(always)]
pub fn take(meter: &Meter, word: &Word, units: u32, now: Moment) -> bool {
    // A copy, because a global function cannot be given read-only memory.
    meter.admits(State(word.get()), units, now) && spend_budget(&{ *meter }, word, units, now)
}

global_fn!(
    fn spend_budget(meter: &Meter, word: &Word, units: u32, now: Moment) -> bool {
        matches!(bucket::spend(meter, word, units, now), Decision::Admit { .. })
    }
);
