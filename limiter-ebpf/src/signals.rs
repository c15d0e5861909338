//! The words by which the agent steers a running program.

use limiter_common::{hash::SPREAD, state::Signals};

use crate::raw::{atomic::Word, maps::section};

section!(".data.signals": static SIGNALS: Signals<Word> = bytemuck::zeroed(););

#[inline(always)]
pub fn signals() -> &'static Signals<Word> {
    &SIGNALS
}

/// Due after anything that gives tokens back.
#[inline(always)]
pub fn invalidate_cache() {
    SIGNALS.cache_epoch.fetch_add(SPREAD);
}
