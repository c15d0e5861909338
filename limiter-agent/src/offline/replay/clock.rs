//! From a capture's timestamps to a clock that the kernel program can hold.

use std::time::Duration;

use limiter_policy::text::counted;

const YEAR: u64 = 365 * 86_400;
const START: Duration = Duration::from_secs(1000);
/// The kernel program's clock is good for no longer.
const LONGEST_RUN: Duration = Duration::from_secs(17 * YEAR);
/// So that one jump, such as a clock being set from 1970, does not use up the run.
const LONGEST_GAP: Duration = Duration::from_secs(YEAR);
/// Captures from several queues are always a little out of order.
const USUAL_DISORDER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Clock {
    elapsed: Duration,
    latest: Option<Duration>,
    behind: u64,
    untimed: u64,
    shortened: bool,
}

impl Clock {
    /// The reading for the next packet, which is never less than the one before.
    pub fn advance(&mut self, timestamp: Option<Duration>) -> Duration {
        if let Some(timestamp) = timestamp {
            let latest = self.latest.unwrap_or(timestamp);
            let gap = timestamp.saturating_sub(latest);
            let step = gap.min(LONGEST_GAP).min(LONGEST_RUN - self.elapsed);
            self.behind += u64::from(latest.saturating_sub(timestamp) > USUAL_DISORDER);
            self.shortened |= step < gap;
            self.elapsed += step;
            self.latest = Some(latest.max(timestamp));
        } else {
            self.untimed += 1;
        }
        START + self.elapsed
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let stood_still = |packets, reason| {
            (packets > 0).then(|| {
                format!("the clock stood still for {} {reason}", counted(packets, "packet"))
            })
        };
        let warnings = [
            stood_still(self.behind, "whose time steps back; reordercap sorts a capture"),
            stood_still(self.untimed, "without a timestamp"),
            self.shortened.then(|| "the timestamps jump years ahead; the gap was shortened".into()),
        ];
        warnings.into_iter().flatten()
    }
}
