//! The bucket's bound, at the edges of its range.

use std::time::Duration;

use limiter_common::counters::{Traffic, Verdict};

use crate::{limiter, packets::*, passed};

const NANOSECOND: Duration = Duration::from_nanos(1);
const DAY: Duration = Duration::from_hours(24);

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_token_comes_back_on_the_nanosecond_at_any_rate() {
    let frame = udp(80, 0).from(CLIENT);
    let intervals = [("1/day", DAY), ("10", DAY / 864_000), ("10000000", NANOSECOND * 100)];
    for (rate, interval) in intervals {
        let limiter = limiter(&format!("--port 80 --rate {rate} --burst 3"));
        let times = [Duration::ZERO, interval - NANOSECOND, interval, interval * 3, DAY * 63];
        assert_eq!(times.map(|time| passed(&limiter, &frame, 9, time)), [3, 0, 1, 2, 3], "{rate}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_older_clock_reading_refills_nothing() {
    let (limiter, frame) = (limiter("--port 80 --rate 10 --burst 5"), udp(80, 0).from(CLIENT));
    let readings = [1000, 999, 0, 1000, 1100, 1099, 1100].map(Duration::from_millis);
    assert_eq!(readings.map(|time| passed(&limiter, &frame, 9, time)), [5, 0, 0, 0, 1, 0, 0]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn racing_cpus_share_one_burst_and_every_packet_is_counted() {
    const EACH: usize = 3000;
    let limiter = limiter("--port 80 --rate 1/day --burst 3000");
    let frame = udp(80, 0).from(CLIENT);
    let total: usize = std::thread::scope(|scope| {
        let floods =
            [(); 2].map(|()| scope.spawn(|| passed(&limiter, &frame, EACH, Duration::ZERO)));
        floods.map(|flood| flood.join().unwrap()).iter().sum()
    });
    assert_eq!(total, EACH);
    let stats = limiter.counters.stats().unwrap();
    let half = Traffic { packets: EACH as u64, bytes: 28 * EACH as u64 };
    let counted =
        [Verdict::Passed, Verdict::Dropped].map(|verdict| stats.rules[0].traffic(verdict));
    assert_eq!((counted, stats.totals.seen), ([half; 2], 2 * half.packets));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_dry_run_counts_and_refuses_nothing() {
    let limiter = limiter("--port 80 --rate 2/hour --dry-run");
    assert_eq!(passed(&limiter, &udp(80, 0).from(CLIENT), 5, Duration::ZERO), 5);
    let rule = &limiter.counters.stats().unwrap().rules[0];
    assert_eq!(Verdict::ALL.map(|verdict| rule.packets(verdict)), [2, 0, 0, 0, 3, 0]);
}
