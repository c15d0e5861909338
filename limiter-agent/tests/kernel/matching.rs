//! `source_port`, `length`, `block` and ICMP.

use std::time::Duration;

use limiter_agent::datapath::{Outcome, Simulator};

use crate::{START, configured, limiter, packets::*, passed};

const NOW: Duration = Duration::ZERO;

fn passes(limiter: &Simulator, frame: &[u8]) -> bool {
    limiter.judge(frame, START).unwrap() == Outcome::Passed
}

/// A datagram to port 80 whose IP packet has `length` bytes.
fn of_length(source: &str, length: usize) -> Payload {
    udp(80, length - if source == CLIENT { 28 } else { 48 })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_refused_source_still_gets_its_other_packets_through() {
    // The refusal by a rate is cached, and the repeat of one is answered from the last hit.
    for (limit, first) in [("--block", 0), ("--rate 1/hour", 1)] {
        for source in [CLIENT, CLIENT_V6] {
            let limiter =
                limiter(&format!("--port 80 --source-port 123,11211 --length 1300-1400 {limit}"));
            let frame = |port, length| of_length(source, length).sent_from(port).from(source);
            assert_eq!(passed(&limiter, &frame(123, 1300), 10, NOW), first);
            for (port, length, fits) in
                [(124, 1300, false), (123, 1299, false), (123, 1401, false), (11211, 1400, true)]
            {
                assert_eq!(passed(&limiter, &frame(123, 1300), 3, NOW), 0);
                assert_eq!(
                    passes(&limiter, &frame(port, length)),
                    !fits,
                    "{limit} {port} {length}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_cached_refusal_by_a_later_rule_skips_no_earlier_one() {
    let limiter = configured(
        "[[rule]]\nport = 80\nlength = '1300-'\nblock = true\n[[rule]]\nport = 80\nrate = '1/hour'",
    );
    for (length, expected) in [(1300, 0), (100, 1), (1300, 0), (100, 0)] {
        assert_eq!(passed(&limiter, &of_length(CLIENT, length).from(CLIENT), 5, NOW), expected);
    }
    assert_eq!(
        Vec::from_iter(limiter.counters.stats().unwrap().rules.iter().map(|it| it.refused())),
        [10, 9]
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_fragmented_datagram_has_its_whole_length_and_one_fate() {
    for (source, ports) in [(CLIENT, "80"), (CLIENT_V6, "80"), (CLIENT, "any"), (CLIENT_V6, "any")]
    {
        let limiter = limiter(&format!("--port {ports} --source-port 123 --length 3000 --block"));
        for (id, port, length, is_blocked) in [
            (1, 123, 3000, true),
            (2, 123, 2999, false),
            (3, 123, 3001, false),
            (4, 53, 3000, false),
        ] {
            let datagram = Datagram::new(source, id);
            let first = datagram.first(of_length(source, length).sent_from(port).cut(800));
            let fates = [first, datagram.later(UDP, 800, 800)].map(|it| passes(&limiter, &it));
            assert_eq!(fates, [!is_blocked; 2], "{source} {ports} {port} {length}");
        }
        // One that comes before its first may belong to anything.
        assert!(passes(&limiter, &Datagram::new(source, 9).later(UDP, 800, 800)));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_rule_for_icmp_spares_other_protocols_and_what_the_host_needs() {
    for (limit, expected) in [("--block", 0), ("--rate 5/hour", 5)] {
        let limiter = limiter(&format!("--proto icmp {limit}"));
        for ping in [icmp(ICMP, 8, 0).from(CLIENT), icmp(ICMPV6, 128, 0).from(CLIENT_V6)] {
            assert_eq!(passed(&limiter, &ping, 50, NOW), expected, "{limit}");
        }
        let spared = [
            icmp(ICMP, 3, 4).from(CLIENT),
            icmp(ICMPV6, 2, 0).from(CLIENT_V6),
            with_hop_limit(255, icmp(ICMPV6, 135, 0).from(CLIENT_V6)),
            udp(80, 0).from(CLIENT),
            syn(80).from(CLIENT_V6),
            Payload { protocol: 47, bytes: vec![0; 40] }.from(CLIENT),
        ];
        assert_eq!(spared.each_ref().map(|frame| passed(&limiter, frame, 50, NOW)), [50; 6]);
        // Beyond 100 a second from one source, those are no way round the rule.
        assert_eq!(passed(&limiter, &spared[0], 500, NOW), 50);

        let large = Datagram::new(CLIENT, 1);
        for fragment in [
            large.first(Payload { protocol: ICMP, bytes: vec![8; 800] }),
            large.later(ICMP, 800, 800),
        ] {
            assert!(!passes(&limiter, &fragment));
        }
        assert!(passes(&limiter, &Datagram::new(CLIENT, 2).later(UDP, 800, 800)));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn block_takes_its_unit_its_action_and_a_dry_run() {
    let outcomes = |flags: &str| {
        let limiter = limiter(&format!("--port 80 --block {flags}"));
        [syn(80), ack(80), syn(81)].map(|it| limiter.judge(&it.from(CLIENT), START).unwrap())
    };
    use Outcome::*;
    assert_eq!(outcomes(""), [Dropped, Dropped, Passed]);
    assert_eq!(outcomes("--unit connections --action reject"), [Rejected, Passed, Passed]);
    assert_eq!(outcomes("--dry-run"), [Passed; 3]);
    assert_eq!(outcomes("--from 203.0.113.0/24"), [Passed; 3]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_fragmented_ping_is_blocked_by_its_whole_length() {
    for (source, protocol, header) in [(CLIENT, ICMP, 20), (CLIENT_V6, ICMPV6, 40)] {
        let whole = (header + 2400).to_string();
        for (lengths, expected) in [
            ("4000-", [true; 3]),
            ("500-2000", [true; 3]),
            ("1000-", [true, false, false]),
            ("500-", [false; 3]),
            (&whole, [true, true, false]),
        ] {
            let limiter = limiter(&format!("--proto icmp --length {lengths} --block"));
            let ping = Datagram::new(source, 1);
            let fragments = [
                ping.first(Payload { protocol, bytes: vec![8; 800] }),
                ping.later(protocol, 800, 800),
                ping.last(protocol, 1600, 800),
            ];
            assert_eq!(fragments.map(|it| passes(&limiter, &it)), expected, "{source} {lengths}");
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flood_of_pings_costs_other_protocols_no_fragment() {
    let limiter = limiter("--proto icmp --key all --rate 1/min");
    assert_eq!(passed(&limiter, &icmp(ICMP, 8, 0).from(CLIENT), 5, NOW), 1);
    assert!(passes(&limiter, &Datagram::new(CLIENT_V6, 1).later(UDP, 800, 800)));
}
