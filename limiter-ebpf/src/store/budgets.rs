//! The buckets that belong to no key. They sit in arrays, where nothing evicts them.

use aya_ebpf::{macros::map, maps::Array};
use limiter_common::{
    meter::{Decision, Meter, State},
    state::{self, Budget},
    time::Moment,
};

use super::bucket::{self, LiveBucket};
use crate::{
    policy::settings,
    raw::{atomic::Word, global::global_fn, maps::MAPPABLE},
};

/// A [`Budget`] in a map.
#[repr(C)]
struct LiveBudget(LiveBucket, [u8; size_of::<Budget>() - size_of::<LiveBucket>()]);

#[map]
static BUDGETS: Array<LiveBudget> = Array::with_max_entries(state::BUDGETS, MAPPABLE);

/// One of an array that sources share by their hash. A source that finds another's takes it over, full,
/// so that nobody pays for someone else.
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
    BUDGETS.get(index.into()).map(|budget| &budget.0)
}

/// Takes one unit from a budget.
#[inline(always)]
pub fn admits(meter: &Meter, index: u16, now: Moment) -> bool {
    get(index).is_none_or(|budget| take(meter, &budget.state, 1, now))
}

#[inline(always)]
pub fn admits_reply(now: Moment) -> bool {
    admits(&settings().replies, state::REPLY_BUDGET, now)
}

/// Takes `units` from any word. A refusal makes no call, since floods are refused here.
#[inline(always)]
pub fn take(meter: &Meter, word: &Word, units: u32, now: Moment) -> bool {
    // A copy, because a global function cannot be given read-only memory.
    meter.admits(State(word.get()), units, now) && spend_budget(&{ *meter }, word, units, now.0)
}

global_fn!(
    fn spend_budget(meter: &Meter, word: &Word, units: u32, now: u64) -> bool {
        matches!(bucket::spend(meter, word, units, Moment(now)), Decision::Admit { .. })
    }
);
