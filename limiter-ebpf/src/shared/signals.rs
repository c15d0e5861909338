//! The words by which the agent steers a running program.
//!
//! Ordering: a stale signal gives a packet the verdict of a moment ago. Those that vouch for other memory
//! are the cache's epoch and the words of the key filter, which `pipeline::cache` and `store::table`
//! describe.

use limiter_common::{hash::SPREAD, state::Signals};

use super::maps::SIGNALS;
use crate::raw::atomic::Word;

#[inline(always)]
pub fn signals() -> &'static Signals<Word> {
    &SIGNALS
}

/// Makes every entry of the refusal cache void. Call it after anything that gives tokens back.
#[inline(always)]
pub fn invalidate_cache() {
    SIGNALS.cache_epoch.fetch_add(SPREAD);
}
