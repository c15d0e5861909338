//! The two thresholds of a shared bucket.

use std::time::Duration;

use limiter_agent::datapath::Outcome;

use crate::{START, configured, limiter, packets, passed};

const NOW: Duration = Duration::ZERO;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn others_get_the_upper_half_and_the_preferred_all_of_it() {
    for key in ["all", "destination", "group"] {
        for (other, by_prefix, by_group) in
            [("192.0.2.1", "192.0.2.2", "192.0.2.3"), ("2001:db8::1", "2001:db8::2", "2001:db8::3")]
        {
            let limiter = configured(&format!(
                "[groups]\nall = ['0.0.0.0/0', '::/0']\nfriends = '{by_group}'\n\
                 [[rule]]\nport = 80\nrate = '10/hour'\nkey = '{key}'\nprefer = ['{by_prefix}', 'friends']"
            ));
            let send =
                |source, count| passed(&limiter, &packets::udp(80, 0).from(source), count, NOW);
            assert_eq!(
                [send(other, 20), send(by_prefix, 2), send(other, 2), send(by_group, 20)],
                [5, 2, 0, 3],
                "{key} {other}"
            );
            assert_eq!(limiter.counters.stats().unwrap().rules[0].preferred, [5, 17]);
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_packet_that_is_larger_than_the_half_passes_when_the_bucket_is_full() {
    let limiter = limiter("--port 80 --key all --rate 100B/s --burst 1500 --prefer 198.51.100.1");
    let large = packets::udp(80, 1000).from("192.0.2.1");
    assert_eq!(
        [0, 5, 11].map(|seconds| passed(&limiter, &large, 2, Duration::from_secs(seconds))),
        [1, 0, 1]
    );
}

/// The model keeps the bucket's level in thousandths of a token.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn random_traffic_gets_the_verdicts_of_a_plain_model() {
    let limiter = limiter("--port 80 --key all --rate 1/s --burst 9 --prefer 192.0.2.0/31");
    let (mut random, mut level, mut milliseconds) = (fastrand::Rng::with_seed(1), 9000, 0);
    for step in 0..20_000 {
        let pause = if random.u8(..50) == 0 { random.u64(..12_000) } else { random.u64(..600) };
        (milliseconds, level) = (milliseconds + pause, (level + pause).min(9000));
        let host = random.u8(..8);
        let is_admitted = level >= if host < 2 { 1000 } else { 5500 };
        level -= if is_admitted { 1000 } else { 0 };
        let frame = packets::udp(80, 40).from(&format!("192.0.2.{host}"));
        let outcome = limiter.judge(&frame, START + Duration::from_millis(milliseconds)).unwrap();
        assert_eq!(outcome == Outcome::Passed, is_admitted, "step {step}");
    }
}
