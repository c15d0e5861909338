//! Folding what a fleet has spent into one node's state.

use super::{Meter, State};
use crate::time::{Moment, Span, TICKS_PER_NANOSECOND};

/// How far apart two nodes may place the same event: two rounds of syncing.
pub const SLACK: Span = Span(40_000_000 * TICKS_PER_NANOSECOND);

impl Meter {
    /// The state of a node that is in `local`, hears `fleet`, and has spent `unsynced` units that
    /// the fleet does not know of. Hearing the same twice changes nothing.
    #[inline(always)]
    pub fn merge(&self, local: State, fleet: State, unsynced: u64, now: Moment) -> State {
        let unsynced = unsynced.min(self.capacity).min(u32::MAX.into());
        if !self.is_window() {
            return State(local.0.max((Moment(fleet.0) + self.cost(unsynced as u32)).0));
        }
        let ((end, count), (fleet_end, fleet_count)) =
            (self.window_of(local), self.window_of(fleet));
        let tolerance = self.tolerance();
        if fleet_end <= now || fleet_end + self.depth <= end + tolerance {
            local
        } else if end <= now || end + self.depth <= fleet_end + tolerance {
            fleet
        } else {
            // They overlap, so they are one window, which began with the fleet's first packet.
            let end = if fleet_end + tolerance < end { fleet_end } else { end };
            State(end.0 | count.max(fleet_count + unsynced).min(self.capacity))
        }
    }

    /// Windows that overlap by no more than this follow one another.
    #[inline(always)]
    pub fn tolerance(&self) -> Span {
        Span((self.depth.0 / 4).min(SLACK.0).max(self.count_mask))
    }

    /// When the key is as good as new, and the count of its window if it has one.
    #[inline(always)]
    pub fn parts(&self, state: State) -> (Moment, u64) {
        self.window_of(state)
    }

    /// The inverse of [`Self::parts`].
    pub fn state(&self, full_at: Moment, count: u64) -> State {
        State((full_at.0 & !self.count_mask) | (count.min(self.capacity) & self.count_mask))
    }

    /// How long a bucket takes to win back `units`, however many they are.
    pub fn time_for(&self, units: u64) -> Span {
        let price = u128::from(self.price.0) << 32 | u128::from(self.price_fraction);
        Span((price.saturating_mul(units.into()) >> 32).min(Span::MAX.0.into()) as u64)
    }
}

#[cfg(test)]
mod tests {
    use core::time::Duration;

    use super::*;

    fn at(milliseconds: u64) -> Moment {
        Moment::from_nanos((1_000_000 + milliseconds) * 1_000_000)
    }

    #[test]
    fn a_bucket_takes_the_deeper_debt_and_keeps_what_is_unsynced() {
        let meter = Meter::bucket(10, Duration::from_secs(1), 10).unwrap();
        let merge = |local, fleet, unsynced| {
            meter.merge(State(at(local).0), State(at(fleet).0), unsynced, at(0))
        };
        assert_eq!(merge(300, 900, 0), State(at(900).0));
        assert_eq!(merge(300, 900, 2), State(at(1100).0));
        assert_eq!(merge(1100, 900, 2), State(at(1100).0));
        assert_eq!(merge(900, 300, 2), State(at(900).0));
    }

    #[test]
    fn windows_that_overlap_are_one() {
        let meter = Meter::window(10, Duration::from_secs(10)).unwrap();
        let window = |end, count| meter.state(at(end), count);
        let merge = |local, fleet, unsynced| meter.merge(local, fleet, unsynced, at(9_990));
        let local = window(15_000, 2);
        assert_eq!(merge(local, window(12_000, 5), 1), window(12_000, 6));
        assert_eq!(merge(local, window(12_000, 10), 2), window(12_000, 10));
        assert_eq!(merge(local, window(14_990, 5), 0), window(15_000, 5), "within tolerance");
        assert_eq!(merge(local, window(9_000, 10), 0), local, "the fleet's is over");
        assert_eq!(merge(State::FRESH, window(12_000, 5), 0), window(12_000, 5));
        let (ending, next) = (window(10_000, 10), window(19_985, 1));
        assert_eq!(merge(ending, next, 3), next);
        assert_eq!(merge(next, ending, 1), next);
    }
}
