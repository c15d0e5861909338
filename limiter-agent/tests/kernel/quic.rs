//! Counting QUIC's connections.

use std::{ops::Range, time::Duration};

use limiter_agent::datapath::{Outcome, Simulator};

use crate::{START, configured, limiter, packets::*, passed};

const V1: [u8; 5] = [0xc3, 0, 0, 0, 1];
const V2: [u8; 5] = [0xd3, 0x6b, 0x33, 0x43, 0xcf];
const RULE: &str = "--port 443 --unit connections --rate 5/hour";

fn datagram(start: [u8; 5], size: usize, port: u16) -> Payload {
    let mut datagram = udp(443, size).sent_from(port);
    datagram.bytes[8..13].copy_from_slice(&start);
    datagram
}

/// How many Initials pass, of `copies` from each of `ports`.
fn initials(limiter: &Simulator, ports: Range<u16>, copies: usize, seconds: u64) -> usize {
    let send = |port| {
        passed(
            limiter,
            &datagram(V1, 1200, port).from(CLIENT),
            copies,
            Duration::from_secs(seconds),
        )
    };
    ports.map(send).sum()
}

fn syns(limiter: &Simulator) -> usize {
    passed(limiter, &syn(443).from(CLIENT), 10, Duration::ZERO)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn only_an_initial_that_a_server_would_take_counts() {
    let cases = [
        (V1, 1200, true),
        (V2, 1400, true),
        // With the second bit greased.
        ([0x83, 0, 0, 0, 1], 1200, true),
        (V1, 1199, false),
        // 0-RTT and Handshake in version 1, Retry in version 2, another version, and a short header.
        ([0xd3, 0, 0, 0, 1], 1200, false),
        ([0xe3, 0, 0, 0, 1], 1200, false),
        ([0xc3, 0x6b, 0x33, 0x43, 0xcf], 1200, false),
        ([0xc3, 0, 0, 0, 2], 1200, false),
        ([0x43, 0, 0, 0, 1], 1200, false),
    ];
    for source in [CLIENT, CLIENT_V6] {
        let limiter = limiter("--port 443 --unit connections --block");
        for (start, size, counts) in cases {
            let frame = datagram(start, size, 9).from(source);
            for frame in [tagged(&[0x8100], frame.clone()), frame] {
                assert_eq!(
                    passed(&limiter, &frame, 1, Duration::ZERO),
                    usize::from(!counts),
                    "{start:x?} {size}"
                );
            }
        }
        // A fragment that shows it, one that hides it, and one of other UDP.
        for (start, shown, counts) in [(V1, 400, true), (V1, 8, true), ([0; 5], 400, false)] {
            let first = Datagram::new(source, 1).first(datagram(start, 1200, 9).cut(shown));
            assert_eq!(passed(&limiter, &first, 1, Duration::ZERO), usize::from(!counts));
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn one_token_pays_for_sixteen_datagrams_within_ten_seconds() {
    assert_eq!(initials(&limiter(RULE), 1000..1400, 2, 0), 5 * 2);
    assert_eq!(initials(&limiter(RULE), 1000..1001, 400, 0), 5 * 16);
    let limiter = limiter(RULE);
    assert_eq!([0, 9, 11].map(|seconds| initials(&limiter, 1000..1006, 1, seconds)), [5, 5, 0]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn tcp_and_quic_have_separate_buckets_and_penalties() {
    for flags in [
        "",
        "--key all",
        "--penalty 1h",
        "--per-network 1",
        "--new-key-rate 1/hour",
        "--action reject",
    ] {
        let limiter = limiter(&format!("{RULE} {flags}"));
        assert_eq!([initials(&limiter, 1000..1100, 1, 0), syns(&limiter)], [5, 5], "{flags}");
        let refused = limiter.judge(&datagram(V1, 1200, 7).from(CLIENT), START).unwrap();
        assert_eq!(refused, Outcome::Dropped, "{flags}");
        let levels = limiter.buckets.levels(CLIENT.parse().unwrap()).unwrap();
        assert_eq!(
            Vec::from_iter(levels.iter().map(|it| (it.is_for_quic, it.available))),
            [(false, 0.0), (true, 0.0)]
        );
    }
    let passes = |flags| {
        let limiter = limiter(&format!("--port 443 {flags}"));
        [initials(&limiter, 1000..1010, 1, 0), syns(&limiter)]
    };
    assert_eq!(passes("--unit connections --rate 5/hour --proto tcp"), [10, 5]);
    assert_eq!(passes("--unit connections --rate 5/hour --proto udp"), [5, 10]);
    assert_eq!(passes("--unit connections --rate 5/hour --challenge always"), [5, 0]);
    assert_eq!(passes("--max-open 1")[0], 10);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_retry_after_a_later_rules_refusal_pays_the_earlier_rule_once() {
    let limiter = configured(
        "[[rule]]\nport = 443\nunit = 'connections'\nrate = '2/hour'\npenalty = '1h'\n\
         [[rule]]\nport = 443\nunit = 'connections'\nkey = 'all'\nrate = '1/5s'",
    );
    assert_eq!(
        [
            initials(&limiter, 1..2, 1, 0),
            initials(&limiter, 2..3, 6, 1),
            initials(&limiter, 2..3, 2, 6)
        ],
        [1, 0, 2]
    );
    assert_eq!(limiter.counters.stats().unwrap().rules[0].refused(), 0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_rule_for_packets_still_meets_every_initial_and_refill_fills_both_buckets() {
    let both = configured(
        "[[rule]]\nport = 443\nunit = 'connections'\nrate = '5/hour'\n[[rule]]\nport = 443\nrate = '7/hour'",
    );
    assert_eq!(initials(&both, 1..2, 16, 0), 7);
    let limiter = limiter(RULE);
    for ports in [1000..1010, 2000..2010] {
        assert_eq!([initials(&limiter, ports, 1, 0), syns(&limiter)], [5, 5]);
        limiter.buckets.refill(CLIENT.parse().unwrap()).unwrap();
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn every_datagram_of_an_attempt_waits_for_a_leaky_bucket() {
    let limiter =
        limiter("--port 443 --unit connections --algorithm leaky-bucket --rate 1/s --burst 5");
    let send =
        |port, after| limiter.judge(&datagram(V1, 1200, port).from(CLIENT), START + after).unwrap();
    let (second, tenth) = (Duration::from_secs(1), Duration::from_millis(100));
    assert_eq!(
        [1, 2].map(|port| send(port, Duration::ZERO)),
        [Outcome::Passed, Outcome::Delayed(second)]
    );
    assert_eq!(
        [1, 2].map(|port| send(port, tenth)),
        [Outcome::Passed, Outcome::Delayed(second - tenth)]
    );
    assert_eq!(send(2, second), Outcome::Passed);
}
