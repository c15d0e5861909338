//! Redis's clock, as this node knows it.
//!
//! A reading places Redis's clock only to within its round trip. Each conversion takes the earlier
//! end of that range, so that a time which goes there and back never grows.

use bytemuck::{Pod, Zeroable};
use limiter_common::time::{Moment, Span, TICKS_PER_NANOSECOND};

const TICKS_PER_MICROSECOND: f64 = (TICKS_PER_NANOSECOND * 1000) as f64;

/// A time by Redis's clock, or a length of time. It is a float because Lua has nothing else.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(transparent)]
pub struct Microseconds(pub f64);

impl From<Span> for Microseconds {
    fn from(span: Span) -> Self {
        Self(span.0 as f64 / TICKS_PER_MICROSECOND)
    }
}

/// Redis's clock showed `time` at some moment between `asked` and `answered`.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub time: Microseconds,
    pub asked: Moment,
    pub answered: Moment,
}

impl Clock {
    pub fn to_redis(self, moment: Moment) -> Microseconds {
        let ticks = (i128::from(moment.0) - i128::from(self.answered.0)) as f64;
        Microseconds(self.time.0 + ticks / TICKS_PER_MICROSECOND)
    }

    pub fn to_local(self, time: Microseconds) -> Moment {
        let ticks = ((time.0 - self.time.0) * TICKS_PER_MICROSECOND).min(Span::MAX.0 as f64);
        Moment(self.asked.0.saturating_add_signed(ticks as i64))
    }

    /// Keeps the tightest recent reading. Returns whether Redis's clock was set meanwhile.
    pub fn correct(&mut self, reading: Self) -> bool {
        let round_trip = |clock: &Self| clock.answered - clock.asked;
        let moment = self.to_local(reading.time);
        let error = (moment - reading.answered).max(reading.asked - (moment + round_trip(self)));
        let is_old = reading.asked - self.answered > Span::SECOND;
        if error > Span::ZERO || is_old || round_trip(&reading) <= round_trip(self) {
            *self = reading;
        }
        error > Span::SECOND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(milliseconds: u64) -> Moment {
        Moment::from_nanos(milliseconds * 1_000_000)
    }

    fn reading(redis_milliseconds: u64, asked: u64, answered: u64) -> Clock {
        let time = Microseconds(1.8e15 + redis_milliseconds as f64 * 1e3);
        Clock { time, asked: at(asked), answered: at(answered) }
    }

    #[test]
    fn a_time_that_goes_there_and_back_loses_the_round_trip() {
        let clock = reading(0, 5000, 5002);
        assert_eq!(clock.to_local(clock.to_redis(at(9000))), at(8998));
        assert_eq!(clock.to_local(Microseconds(0.0)), Moment(0));
    }

    #[test]
    fn a_slow_answer_is_ignored_and_a_clock_that_was_set_is_noticed() {
        let mut clock = reading(0, 5000, 5001);
        assert!(!clock.correct(reading(110, 5100, 5140)));
        assert_eq!(clock.asked, at(5000));
        assert!(clock.correct(reading(60_000, 5200, 5240)));
        assert!(clock.correct(reading(300, 5300, 5340)));
        assert_eq!(clock.asked, at(5300));
    }
}
