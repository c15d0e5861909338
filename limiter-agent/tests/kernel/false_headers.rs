//! A header field that the receiving stack ignores or overrides buys nothing.

use std::time::Duration;

use crate::{fragments::COPIES, limiter, packets::*, passed};

const NOW: Duration = Duration::ZERO;
const CARRIED: u16 = 1448;
const NO_NEXT_HEADER: u8 = 59;

/// The start of a datagram to port 80, whose UDP header claims `length`.
fn claiming(length: u16) -> Payload {
    let mut start = udp(80, 60_000).cut(CARRIED.into());
    start.bytes[4..6].copy_from_slice(&length.to_be_bytes());
    start
}

/// Two of each fit in twice `price`, and only one in a byte less.
fn assert_price(price: u32, cases: &[(&str, Vec<u8>)]) {
    for (burst, expected) in [(2 * price, 2), (2 * price - 1, 1)] {
        let limiter = limiter(&format!("--port 80 --rate 1MB/hour --burst {burst}"));
        for (hour, (description, frame)) in (0..).zip(cases) {
            let passed = passed(&limiter, frame, 3, Duration::from_hours(hour));
            assert_eq!(passed, expected, "{description}, with a burst of {burst}");
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_first_fragment_without_a_credible_length_pays_for_the_largest_datagram() {
    for datagram in [CLIENT, CLIENT_V6].map(|source| Datagram::new(source, 1)) {
        let cases = [
            ("TCP", ack(80).cut(16)),
            ("a UDP length of zero", claiming(0)),
            ("the length of a UDP header", claiming(8)),
            ("the length of the fragment", claiming(CARRIED)),
            ("a hidden port", (0..9).fold(udp(81, 0), |payload, _| payload.authenticated())),
            ("a cut-off UDP header", udp(81, 0).cut(3)),
        ];
        assert_price(
            65_535,
            &cases.map(|(description, start)| (description, datagram.first(start))),
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_first_fragment_with_a_credible_length_pays_that() {
    for (source, ip_headers) in [(CLIENT, 20), (CLIENT_V6, 48)] {
        for length in [CARRIED + 1, 60_000] {
            let first = Datagram::new(source, 1).first(claiming(length));
            assert_price(ip_headers + u32::from(length), &[(source, first)]);
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn fragments_past_the_length_that_was_paid_for_are_orphans() {
    // Where a last fragment of 40 or 48 bytes ends, and how many copies of it pass.
    let cases = [
        (CLIENT, 3000, COPIES),
        (CLIENT_V6, 3000, COPIES),
        (CLIENT, 3008, 185),
        (CLIENT_V6, 3008, 183),
    ];
    for (source, end, expected) in cases {
        let (limiter, datagram) =
            (limiter("--port 80 --rate 100kB/hour"), Datagram::new(source, 1));
        assert_eq!(passed(&limiter, &datagram.first(claiming(3000)), 1, NOW), 1);
        let last =
            datagram.fragment(Payload { protocol: UDP, bytes: vec![0; end - 2960] }, 2960, false);
        assert_eq!(passed(&limiter, &last, COPIES, NOW), expected, "{source}, ending at {end}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn tcp_flags_that_linux_trims_off_a_first_fragment_count_as_a_syn() {
    let limiter = limiter("--port 80 --rate 2/hour --unit connections");
    let passes = |length| passed(&limiter, &ack(80).cut(length).v4_fragment(0, true), 5, NOW);
    assert_eq!([16, 15].map(passes), [5, 2]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_later_ipv6_fragments_next_header_is_believed_only_if_its_first_agrees() {
    let limiter = limiter("--port any --proto tcp --rate 3/hour");
    let cases = [
        ("UDP after UDP", Some(udp(80, 3000).cut(8)), UDP, 9),
        ("ICMPv6 after ICMPv6", Some(icmp(ICMPV6, 128, 0)), ICMPV6, 9),
        ("UDP after TCP, which has paid too", Some(ack(80).cut(16)), UDP, 2),
        ("ICMPv6 after UDP", Some(udp(80, 3000).cut(8)), ICMPV6, 3),
        ("UDP with no first", None, UDP, 3),
        ("no next header, and no first", None, NO_NEXT_HEADER, 3),
    ];
    for (id, (description, start, next_header, expected)) in (0..).zip(cases) {
        let (datagram, time) = (Datagram::new(CLIENT_V6, id), Duration::from_hours(id.into()));
        if let Some(start) = start {
            assert_eq!(passed(&limiter, &datagram.first(start), 1, time), 1, "{description}");
        }
        let later = datagram.later(next_header, 16, 8);
        assert_eq!(passed(&limiter, &later, 9, time), expected, "{description}");
    }
}

/// IPv4 reassembles each protocol apart, so there the field holds.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn only_an_ipv4_orphan_escapes_its_budget_by_naming_another_protocol() {
    let limiter = limiter("--port 80 --proto udp --rate 1/hour");
    let passes = |source| {
        let orphan = Datagram::new(source, 1).later(NO_NEXT_HEADER, CARRIED, CARRIED.into());
        passed(&limiter, &orphan, COPIES, NOW)
    };
    assert_eq!([CLIENT, CLIENT_V6].map(passes), [COPIES, 110]);
}
