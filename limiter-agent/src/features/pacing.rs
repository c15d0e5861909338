//! How often a periodic task works, and how often it complains.

use std::time::{Duration, Instant};

/// Trouble that comes back after this long is logged again.
pub const EPISODE_GAP: Duration = Duration::from_secs(60);

/// The pause after a round that took `work`: one second, or longer if the task would otherwise use
/// more than a tenth of a CPU.
pub fn rest_after(work: Duration) -> Duration {
    Duration::from_secs(1).max(work * 9)
}

/// Watches a count of failures, so that a run of them is logged only once.
#[derive(Default)]
pub struct Episodes {
    count: u64,
    last_rose: Option<Instant>,
}

impl Episodes {
    /// True if `count` has risen for the first time, or after standing still for [`EPISODE_GAP`].
    pub fn one_begins(&mut self, count: u64) -> bool {
        count > std::mem::replace(&mut self.count, count)
            && self.last_rose.replace(Instant::now()).is_none_or(|at| at.elapsed() > EPISODE_GAP)
    }
}
