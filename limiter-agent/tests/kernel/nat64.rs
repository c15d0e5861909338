//! An address that NAT64 made is keyed as the IPv4 address in it.

use std::time::Duration;

use crate::{limiter, packets::*, passed, passes_from};

const NOW: Duration = Duration::ZERO;
const TRANSLATED: &str = "64:ff9b::192.0.2.1";

/// Two addresses, and whether they share a bucket under the flags.
const PAIRS: [(&str, &str, &str, bool); 12] = [
    ("", TRANSLATED, "64:ff9b::192.0.2.2", false),
    ("", TRANSLATED, "192.0.2.1", true),
    ("", "192.0.2.1", "64:ff9b:1::192.0.2.1", true),
    ("", TRANSLATED, "64:ff9b:1:abcd::192.0.2.1", true),
    ("", "64:ff9b:1:abcd::192.0.2.1", "64:ff9b:1:abcd::192.0.2.2", false),
    ("--ipv4-prefix 24", TRANSLATED, "192.0.2.200", true),
    ("--ipv4-prefix 24", TRANSLATED, "64:ff9b::192.0.3.1", false),
    ("--ipv6-prefix 16", TRANSLATED, "64:ff9b::192.0.2.2", false),
    // Just outside the prefixes.
    ("", "64:ff9b::1:192.0.2.1", "64:ff9b::1:192.0.2.2", true),
    ("", "64:ff9b:1:0:100::192.0.2.1", "192.0.2.1", false),
    ("", "64:ff9b:0:1::192.0.2.1", "192.0.2.1", false),
    ("", "64:ff9b:2::192.0.2.1", "192.0.2.1", false),
];

/// `frame` puts an address where the key is, and takes a number that differs for each frame.
fn check_pairs(key: &str, frame: impl Fn(&str, u32) -> Vec<u8>) {
    for (flags, first, second, shared) in PAIRS {
        let limiter = limiter(&format!("--port 80 --rate 1/hour {key} {flags}"));
        let passes =
            [frame(first, 0), frame(second, 1)].map(|frame| passed(&limiter, &frame, 1, NOW));
        assert_eq!(passes, [1, usize::from(!shared)], "{first}, {second} {flags}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_translated_source_is_keyed_as_ipv4() {
    check_pairs("", |address, _| udp(80, 32).from(address));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_translated_destination_is_keyed_as_ipv4() {
    check_pairs("--key destination", |address, _| {
        udp(80, 32).between(if address.contains(':') { CLIENT_V6 } else { CLIENT }, address)
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_translated_address_in_a_header_is_keyed_as_ipv4() {
    let key = format!("--unit requests --key header:X-Forwarded-For --from {CLIENT}");
    check_pairs(&key, |address, number| {
        let mut segment =
            tcp(80, |header| (header.ack, header.sequence_number) = (true, 1000 * number));
        segment
            .bytes
            .extend(format!("GET / HTTP/1.1\r\nX-Forwarded-For: {address}\r\n\r\n").bytes());
        segment.from(CLIENT)
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn lists_from_and_except_match_the_address_on_the_wire() {
    let cases = [
        ("--allow", CLIENT, [1, 3]),
        ("--allow", TRANSLATED, [3, 1]),
        ("--deny", CLIENT, [1, 0]),
        ("--deny", TRANSLATED, [0, 1]),
        ("--except", CLIENT, [1, 3]),
        ("--except", TRANSLATED, [3, 1]),
        ("--from", CLIENT, [3, 1]),
        ("--from", TRANSLATED, [1, 3]),
    ];
    for (flag, address, expected) in cases {
        let limiter = limiter(&format!("--port 80 --rate 1/hour {flag} {address}"));
        let passes = [TRANSLATED, CLIENT].map(|source| passes_from(&limiter, source));
        assert_eq!(passes, expected, "{flag} {address}");
    }
}
