//! A retransmitted SYN is the same connection.

use std::time::Duration;

use crate::{limiter, packets::*, passed};

fn attempt(number: u32, source: &str) -> Vec<u8> {
    tcp(80, |header| (header.syn, header.sequence_number) = (true, number)).from(source)
}

fn after(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flood_of_one_syn_is_limited_and_earns_no_penalty_but_another_syn_does() {
    let limiter = limiter("--port 80 --unit connections --rate 1/min --penalty 1h");
    for source in [CLIENT, CLIENT_V6] {
        assert_eq!(passed(&limiter, &attempt(1, source), 100, after(0)), 1);
        assert_eq!(passed(&limiter, &attempt(2, source), 100, after(60)), 1);
        assert_eq!(passed(&limiter, &attempt(3, source), 1, after(61)), 0);
        assert_eq!(passed(&limiter, &attempt(4, source), 1, after(600)), 0);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn retries_of_syns_that_were_refused_do_not_extend_a_penalty() {
    let limiter = limiter("--port 80 --unit connections --rate 1/min --penalty 30s");
    let twenty_at = |seconds| {
        (0..20)
            .map(|number| passed(&limiter, &attempt(number, CLIENT), 1, after(seconds)))
            .sum::<usize>()
    };
    // The second round comes after the penalty, while the bucket is still empty.
    assert_eq!([0, 45, 60].map(twenty_at), [1, 0, 1]);
}
