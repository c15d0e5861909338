//! Spending from one word exactly, however many CPUs do so at once.

use limiter_common::{
    meter::{Decision, Meter, State},
    time::Moment,
};

use super::marks;
use crate::raw::{atomic::Word, maps};

const SWAP_ATTEMPTS: u32 = 4;

#[inline(always)]
pub fn spend(meter: &Meter, word: &Word, units: u32, now: Moment) -> Decision {
    let mut seen = word.get();
    for _ in 0..SWAP_ATTEMPTS {
        let decision = meter.charge(State(seen), units, now);
        let Decision::Admit { next, .. } = decision else { return decision };
        let found = word.compare_and_swap(seen, next.0);
        if found == seen {
            return decision;
        }
        seen = found;
    }
    spend_contended(meter, word, State(seen), units, now)
}

/// Takes one unit from a bucket that belongs to no key.
#[inline(always)]
pub fn spend_budget(meter: &Meter, budget: u16, now: Moment) -> bool {
    maps::budget(budget.into())
        .is_none_or(|budget| matches!(spend(meter, &budget.state, 1, now), Decision::Admit { .. }))
}

/// Other CPUs keep winning the swap. An addition cannot lose, so add first and judge by the result.
#[inline(always)]
fn spend_contended(meter: &Meter, word: &Word, seen: State, units: u32, now: Moment) -> Decision {
    let hoped = meter.charge(seen, units, now);
    let Decision::Admit { next, .. } = hoped else { return hoped };
    let added = if meter.is_window() { units.into() } else { next.0.wrapping_sub(seen.0) };
    match meter.charge(State(word.fetch_add(added)), units, now) {
        admitted @ Decision::Admit { .. } => admitted,
        Decision::Refuse { .. } => {
            // A full window stays full, and by now it may be the next window.
            if !meter.is_window() {
                word.fetch_add(added.wrapping_neg());
                // Another CPU may have left a mark by the amount just given back.
                marks::void_all();
            }
            Decision::Refuse { until: now }
        }
    }
}
