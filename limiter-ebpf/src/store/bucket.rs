//! Spending from a bucket exactly, however many CPUs do so at once.
//!
//! Ordering: a charge is an atomic on the state alone, so it needs no order. A read of a whole bucket may
//! mix old words with new, each of which held a moment ago. The atomic on the state comes before the one on
//! `unsynced`, and a refund before the change of the cache's epoch.

use limiter_common::{
    meter::{Decision, Meter, State},
    state::Bucket,
    time::Moment,
};

use crate::{
    raw::atomic::Word,
    shared::{maps::LiveBucket, signals},
};

const SWAP_ATTEMPTS: u32 = 4;

impl LiveBucket {
    #[inline(always)]
    pub fn new(Bucket { state, refusal_ends, unsynced }: Bucket) -> Self {
        let [state, refusal_ends, unsynced] = [state.0, refusal_ends.0, unsynced].map(Word::new);
        Self { state, refusal_ends, unsynced }
    }

    #[inline(always)]
    pub fn get(&self) -> Bucket {
        let (state, refusal_ends) = (State(self.state.get()), Moment(self.refusal_ends.get()));
        Bucket { state, refusal_ends, unsynced: self.unsynced.get() }
    }

    /// False if its state was no longer that of `old`. It never undoes what another CPU has done since.
    #[inline(always)]
    pub fn replace(&self, old: Bucket, new: Bucket) -> bool {
        let swap = |word: &Word, old, new| old == new || word.compare_and_swap(old, new) == old;
        swap(&self.refusal_ends, old.refusal_ends.0, new.refusal_ends.0);
        swap(&self.unsynced, old.unsynced, new.unsynced);
        swap(&self.state, old.state.0, new.state.0)
    }
}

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
        core::hint::cold_path();
        seen = found;
    }
    spend_contended(meter, word, State(seen), units, now)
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
                // Another CPU may have cached a refusal by the amount just given back.
                signals::invalidate_cache();
            }
            Decision::Refuse { until: now }
        }
    }
}
