//! Noticing that new keys are pushing out buckets which still matter.
//!
//! The table forgets its least recently used key when it is full, and on a long-running host it is
//! always full. That is harmless until it turns over faster than a bucket refills.

use std::time::{Duration, Instant};

use crate::{datapath::Stats, policy::Policy};

/// A faster turnover than this is pressure under any rules.
const SHORTEST_CALM_TURNOVER: Duration = Duration::from_secs(60);

/// Pressure that comes back after this long is logged again.
const EPISODE_GAP: Duration = Duration::from_secs(60);

pub struct Pressure {
    /// Keys that pushed another out too early.
    pub evictions: u64,
    last: (Instant, u64, u64),
    last_felt: Option<Instant>,
}

impl Pressure {
    pub fn new() -> Self {
        Self { evictions: 0, last: (Instant::now(), 0, 0), last_felt: None }
    }

    pub fn observe(&mut self, stats: &Stats, policy: &Policy, max_keys: u32) {
        let now = Instant::now();
        let (then, added_then, keys_then) =
            std::mem::replace(&mut self.last, (now, stats.totals.keys_added, stats.keys));
        let room = u64::from(max_keys) - keys_then;
        let evicted = stats.totals.keys_added.saturating_sub(added_then + room);
        let memories = policy.rules.iter().map(|rule| {
            Duration::from(rule.limit.meter.depth()).max(rule.penalty.unwrap_or_default())
        });
        let needed = memories.fold(SHORTEST_CALM_TURNOVER, Duration::max);
        let elapsed = (now - then).max(Duration::from_secs(1));
        if evicted as f64 * needed.div_duration_f64(elapsed) <= max_keys.into() {
            return;
        }
        self.evictions += evicted;
        if self.last_felt.replace(now).is_none_or(|felt| now - felt > EPISODE_GAP) {
            log::warn!(
                "the table of {max_keys} keys is full and turning over fast: busy sources stay limited, \
                 but idle ones are forgotten early. Set new_key_rate, or raise max_keys"
            );
        }
    }
}
