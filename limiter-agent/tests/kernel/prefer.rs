//! The two thresholds of a shared bucket.

use std::time::Duration;

use crate::{configured, limiter, packets, passed};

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
