//! What becomes of buckets when the rules change.

use std::time::Duration;

use limiter_common::counters::Verdict;

use crate::{configured, file_policy, limiter, packets::*, passed, passes_from, policy};

/// How many of 200 packets pass this long after a drained source's rule has changed.
fn after_change(old: &str, new: &str, wait: Duration) -> usize {
    let (mut limiter, frame) = (limiter(&format!("--port 80 {old}")), udp(80, 0).from(CLIENT));
    assert!(passed(&limiter, &frame, 200, Duration::ZERO) < 200);
    limiter.reload(policy(&format!("--port 80 {new}"))).unwrap();
    passed(&limiter, &frame, 200, wait)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_changed_limit_applies_at_once() {
    let cases = [
        ("--rate 100", "--rate 2", 500, 1),
        ("--rate 1/day", "--rate 100", 10, 100),
        ("--rate 1/day --key all", "--rate 100 --key all", 10, 100),
        ("--rate 1/day --burst 150", "--rate 100", 500, 50),
        ("--rate 5 --penalty 1day", "--rate 5 --penalty 2s", 1999, 0),
        ("--rate 5 --penalty 1day", "--rate 5 --penalty 2s", 2000, 5),
        ("--rate 5 --penalty 1day", "--rate 5", 1000, 5),
        ("--rate 5/day --algorithm fixed-window", "--rate 8/day --algorithm fixed-window", 1, 3),
        ("--rate 5/day --algorithm fixed-window", "--rate 5/s --algorithm fixed-window", 1000, 5),
        // A bucket that means something else starts afresh.
        ("--rate 5/day", "--rate 5/day --algorithm fixed-window", 1, 5),
        ("--rate 5/day", "--rate 5/day --name other", 1, 5),
    ];
    for (old, new, wait_ms, expected) in cases {
        assert_eq!(
            after_change(old, new, Duration::from_millis(wait_ms)),
            expected,
            "{old}, then {new}"
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn buckets_and_counters_follow_a_rules_name() {
    let api = "[[rule]]\nname = 'api'\nport = 80\nrate = '2/hour'\n";
    let other = "[[rule]]\nname = 'other'\nport = 80\nrate = '100/hour'\n";
    let mut limiter = configured(api);
    assert_eq!(passes_from(&limiter, CLIENT), 2);
    for file in [format!("{other}{api}"), format!("{api}{other}")] {
        limiter.reload(file_policy(&file)).unwrap();
        assert_eq!(passes_from(&limiter, CLIENT), 0);
    }
    let stats = limiter.counters.stats().unwrap();
    assert_eq!((stats.rules[0].packets(Verdict::Dropped), stats.keys), (7, 2));

    limiter.reload(file_policy(other)).unwrap();
    assert_eq!(limiter.counters.stats().unwrap().keys, 1, "a removed rule's keys go with it");
    limiter.reload(file_policy(api)).unwrap();
    assert_eq!(passes_from(&limiter, CLIENT), 2);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn raising_new_key_rate_frees_newcomers() {
    let mut limiter = limiter("--port 80 --rate 9 --new-key-rate 1/day");
    assert_eq!(["10.0.0.1", "10.0.0.2"].map(|source| passes_from(&limiter, source)), [3, 0]);
    limiter.reload(policy("--port 80 --rate 9 --new-key-rate 100")).unwrap();
    assert_eq!(passes_from(&limiter, "10.0.0.2"), 3);
}
