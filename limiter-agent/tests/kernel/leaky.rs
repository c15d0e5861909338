//! How long a leaky bucket makes each packet wait.

use std::time::Duration;

use limiter_agent::datapath::{Outcome, Simulator};

use crate::{START, configured, limiter, packets::*};

fn outcomes(limiter: &Simulator, frame: &[u8], count: usize) -> Vec<Outcome> {
    (0..count).map(|_| limiter.judge(frame, START).unwrap()).collect()
}

fn delayed(milliseconds: u64) -> Outcome {
    Outcome::Delayed(Duration::from_millis(milliseconds))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_burst_is_spaced_out_and_the_rest_refused() {
    let limiter = limiter("--port 80 --rate 10 --burst 11 --algorithm leaky-bucket");
    let mut expected = vec![Outcome::Passed];
    expected.extend((1..=10).map(|place| delayed(100 * place)));
    expected.resize(25, Outcome::Dropped);
    assert_eq!(outcomes(&limiter, &udp(80, 0).from(CLIENT), 25), expected);
    assert_eq!(outcomes(&limiter, &syn(80).behind_options(2, 8).from(CLIENT_V6), 25), expected);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn bytes_wait_for_those_ahead_of_them() {
    let limiter = limiter("--port 80 --rate 1kB/s --burst 2000 --algorithm leaky-bucket");
    let waits = outcomes(&limiter, &udp(80, 500 - 28).from(CLIENT), 5);
    assert_eq!(
        waits,
        [Outcome::Passed, delayed(500), delayed(1000), delayed(1500), Outcome::Dropped]
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_dry_run_delays_nothing() {
    let limiter = limiter("--port 80 --rate 10 --algorithm leaky-bucket --dry-run");
    assert_eq!(outcomes(&limiter, &udp(80, 0).from(CLIENT), 20), [Outcome::Passed; 20]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_longest_wait_holds_and_a_later_refusal_is_final() {
    let limiter = configured(
        r#"rule = [
            { port = 80, rate = 2, burst = 9, algorithm = "leaky-bucket" },
            { port = 80, rate = 10, burst = 3, algorithm = "leaky-bucket" },
        ]"#,
    );
    let waits = outcomes(&limiter, &udp(80, 0).from(CLIENT), 4);
    assert_eq!(waits, [Outcome::Passed, delayed(500), delayed(1000), Outcome::Dropped]);
    // The refused packet's wait must not fall on the next one.
    assert_eq!(outcomes(&limiter, &udp(81, 0).from(CLIENT), 1), [Outcome::Passed]);
}
