//! The arithmetic against models that use exact fractions.

use std::time::Duration;

use limiter_common::{
    cache::{self, CacheClock},
    meter::{Decision, Meter, State},
    time::{Moment, Span},
};
use proptest::{collection::vec, prelude::*};

const SECOND: u64 = 1_000_000_000;
const DAY: u64 = 86_400 * SECOND;
const BOOT: u64 = 1000 * SECOND;

/// A bucket whose level is kept in units of 1/period of a token, so nothing is ever rounded.
struct ExactBucket {
    amount: i128,
    period: i128,
    burst: i128,
    level: i128,
}

impl ExactBucket {
    fn new(amount: u64, period: u64, burst: u64) -> Self {
        let (amount, period, burst) = (amount.into(), period.into(), burst.into());
        Self { amount, period, burst, level: burst * period }
    }

    fn wait(&mut self, nanoseconds: u64) {
        let refilled = self.level + i128::from(nanoseconds) * self.amount;
        self.level = refilled.min(self.burst * self.period);
    }

    fn has(&self, units: u32) -> bool {
        self.level >= i128::from(units) * self.period
    }

    fn take(&mut self, units: u32) {
        self.level -= i128::from(units) * self.period;
    }
}

fn admits(meter: &Meter, state: &mut State, units: u32, nanoseconds: u64) -> bool {
    match meter.charge(*state, units, Moment::from_nanos(nanoseconds)) {
        Decision::Admit { next, .. } => {
            *state = next;
            true
        }
        Decision::Refuse { .. } => false,
    }
}

fn bucket(amount: u64, period: u64, burst: u64) -> Meter {
    Meter::bucket(amount, Duration::from_nanos(period), burst).unwrap()
}

/// Gaps as hundredths of a token's time: bursts, ties, near ties and long rests.
fn gaps() -> impl Strategy<Value = Vec<u64>> {
    vec(prop_oneof![Just(0), Just(100), 0..200u64, 0..3000u64], 1..200)
}

proptest! {
    #[test]
    fn a_whole_price_gives_the_models_verdicts(
        interval in prop_oneof![100..1000u64, 100..DAY], burst in 1..50u64, gaps in gaps(),
    ) {
        let (meter, mut model) = (bucket(1, interval, burst), ExactBucket::new(1, interval, burst));
        let (mut state, mut now) = (State::FRESH, BOOT);
        for gap in gaps.into_iter().map(|hundredths| hundredths * interval / 100) {
            now += gap;
            model.wait(gap);
            prop_assert_eq!(admits(&meter, &mut state, 1, now), model.has(1));
            if model.has(1) {
                model.take(1);
            }
        }
    }

    #[test]
    fn any_price_is_never_late_and_early_by_under_a_tick_a_packet(
        amount in 1..10_000_000u64, period in prop_oneof![Just(SECOND), Just(DAY)],
        burst in 1..50u64, gaps in gaps(),
    ) {
        let meter = bucket(amount, period, burst);
        let mut model = ExactBucket::new(amount, period, burst);
        let (mut state, mut now, mut admitted) = (State::FRESH, BOOT, 0);
        for gap in gaps.into_iter().map(|hundredths| hundredths * period / amount / 100) {
            now += gap;
            model.wait(gap);
            if admits(&meter, &mut state, 1, now) {
                admitted += 1;
                model.take(1);
                prop_assert!(-model.level * 16 <= admitted * model.amount);
            } else {
                prop_assert!(!model.has(1));
            }
        }
    }

    #[test]
    fn readings_out_of_order_admit_nothing_extra(
        burst in 1..20u64, readings in vec(0..10 * SECOND, 1..300),
    ) {
        let (meter, mut state) = (bucket(10, SECOND, burst), State::FRESH);
        let admitted = readings.iter().filter(|&&at| admits(&meter, &mut state, 1, BOOT + at));
        let elapsed = readings.iter().max().unwrap() - readings.iter().min().unwrap();
        prop_assert!(admitted.count() as u64 <= burst + 10 * elapsed / SECOND);
    }

    #[test]
    fn byte_rates_are_within_two_percent(
        rate in prop_oneof![1000..100_000u64, 1000..=12_500_000_000u64], size in 46..9000u32,
    ) {
        let meter = Meter::byte_bucket(rate, Duration::from_secs(1), 65_536).unwrap();
        let taken = meter.longest_wait(size).0 as f64 / 16e9;
        prop_assert!((f64::from(size) / taken / rate as f64 - 1.0).abs() < 0.02);
    }

    #[test]
    fn a_window_admits_its_limit_and_reopens_on_time(
        limit in 1..30u64, length_ms in 1..100_000u64, gaps in gaps(),
    ) {
        let meter = Meter::window(limit, Duration::from_millis(length_ms)).unwrap();
        let (mut state, mut now_ms, mut end_ms, mut count) = (State::FRESH, 1, 0, 0);
        for gap in gaps {
            now_ms += gap * length_ms / limit / 100;
            if now_ms >= end_ms {
                (end_ms, count) = (now_ms + length_ms, 0);
            }
            count += 1;
            prop_assert_eq!(admits(&meter, &mut state, 1, now_ms * 1_000_000), count <= limit);
        }
    }

    #[test]
    fn a_refusal_ends_exactly_when_it_says(amount in 1..10_000_000u64, burst in 1..20u64) {
        let (meter, mut state) = (bucket(amount, SECOND, burst), State::FRESH);
        while admits(&meter, &mut state, 1, BOOT) {}
        let Decision::Refuse { until } = meter.charge(state, 1, Moment::from_nanos(BOOT)) else {
            unreachable!()
        };
        let refused = |at| matches!(meter.charge(state, 1, at), Decision::Refuse { .. });
        prop_assert!(refused(Moment(until.0 - 1)) && !refused(until));
    }

    #[test]
    fn a_cache_entry_never_outlasts_its_refusal(
        usual in 1..16 * DAY, wait in prop_oneof![0..SECOND, 0..16 * DAY], late in 0..SECOND,
        lag in 0..=5u64, tag: u64,
    ) {
        let jiffy = Span::saturating_from(Duration::from_millis(4));
        let clock = CacheClock::for_wait(Span(usual), jiffy);
        let read = |at: Moment, lag| if clock.in_jiffies { at.0 / jiffy.0 - lag } else { at.0 };
        let now = Moment::from_nanos(BOOT);
        let until = now + Span(wait);
        let last_step = clock.last_step(read(now, 0), now, until, jiffy);
        if last_step > clock.step(read(now, 0)) {
            let word = cache::entry(tag, last_step);
            prop_assert!(cache::is_live(word, tag, clock.step(read(now, 0))));
            prop_assert!(!cache::is_live(word, tag, clock.step(read(until + Span(late), lag))));
        }
    }
}

#[test]
fn sixty_idle_days_refill_the_burst_and_no_more() {
    for (amount, period) in [(1, DAY), (10, SECOND), (10_000_000, SECOND)] {
        let (meter, mut state) = (bucket(amount, period, 5), State::FRESH);
        for now in [BOOT, BOOT + 60 * DAY] {
            assert_eq!((0..20).filter(|_| admits(&meter, &mut state, 1, now)).count(), 5);
        }
    }
}

#[test]
fn a_bucket_too_deep_for_the_clock_is_refused() {
    assert!(Meter::bucket(1, Duration::from_nanos(DAY), 3000).is_some());
    assert!(Meter::bucket(1, Duration::from_nanos(DAY), 4000).is_none());
    assert!(Meter::bucket(1, Duration::MAX, u64::MAX).is_none());
}

#[test]
fn a_raised_limit_inherits_the_tokens_spent_and_not_the_time_owed() {
    let (old, new, mut state) = (bucket(1, DAY, 10), bucket(100, SECOND, 100), State::FRESH);
    while admits(&old, &mut state, 1, BOOT) {}
    let mut state = new.inherit(&old, state, Moment::from_nanos(BOOT)).unwrap();
    assert_eq!((0..200).filter(|_| admits(&new, &mut state, 1, BOOT)).count(), 90);
}

proptest! {
    #[test]
    fn overdrafts_keep_to_the_rate_and_are_never_refused_for_ever(
        is_window: bool, frames in vec((0..SECOND / 5, 1..=64u32), 1..200)
    ) {
        let meter = match is_window {
            true => Meter::window(5, Duration::from_millis(50)),
            false => Meter::bucket(100, Duration::from_secs(1), 5),
        };
        let (meter, mut state, mut elapsed, mut passed) = (meter.unwrap(), State::FRESH, 0, 0);
        for (pause, segments) in frames {
            elapsed += pause;
            let charge = |now| match meter.needs_overdraft(segments, segments) {
                true => meter.overdraw(state, segments, now),
                false => meter.charge(state, segments, now),
            };
            let now = Moment::from_nanos(BOOT + elapsed);
            match charge(now) {
                Decision::Admit { next, .. } => (state, passed) = (next, passed + u64::from(segments)),
                Decision::Refuse { .. } => {
                    let later = charge(now + Span::saturating_from(Duration::from_secs(1)));
                    prop_assert!(matches!(later, Decision::Admit { .. }), "{segments} segments");
                }
            }
            prop_assert!(passed <= 64 + 5 + elapsed * 100 / SECOND);
        }
    }
}
