//! No framing escapes the limit, and nothing else is touched.

use std::time::Duration;

use limiter_agent::datapath::{Options, Simulator};
use limiter_policy::Mode;

use crate::{MAX_KEYS, limiter, packets::*, passed, policy};

const PORT: u16 = 8080;
const OTHER: u16 = 8081;
const DOT1Q: u16 = 0x8100;
const DOT1AD: u16 = 0x88a8;

type Framing = (&'static str, fn(Payload) -> Vec<u8>);

/// Ways to carry a transport header that leave its port readable.
const FRAMINGS: &[Framing] = &[
    ("IPv4", |payload| payload.from(CLIENT)),
    ("IPv6", |payload| payload.from(CLIENT_V6)),
    ("a VLAN tag", |payload| tagged(&[DOT1Q], payload.from(CLIENT))),
    ("QinQ", |payload| tagged(&[DOT1AD, DOT1Q], payload.from(CLIENT_V6))),
    ("old QinQ", |payload| tagged(&[0x9100, DOT1Q], payload.from(CLIENT))),
    ("sixteen tags", |payload| tagged(&[DOT1Q; 16], payload.from(CLIENT))),
    ("the most IPv4 options", |payload| payload.in_v4(|header| header.options = [1; 40].into())),
    ("IPv4 authentication", |payload| payload.authenticated().from(CLIENT)),
    ("IPv6 authentication", |payload| payload.authenticated().from(CLIENT_V6)),
    ("hop-by-hop and routing", |payload| {
        payload.behind_extension(ROUTING, 24).behind_extension(HOP_BY_HOP, 8).from(CLIENT_V6)
    }),
    ("eight extension headers", |payload| payload.behind_options(8, 8).from(CLIENT_V6)),
    ("a port in the second buffer", |payload| payload.behind_options(3, 2048).from(CLIENT_V6)),
    ("a first IPv4 fragment", |payload| payload.v4_fragment(0, true)),
    ("a tiny first IPv4 fragment", |payload| payload.cut(8).v4_fragment(0, true)),
    ("a first IPv6 fragment", |payload| payload.v6_fragment(0, true).from(CLIENT_V6)),
    ("an atomic fragment", |payload| payload.v6_fragment(0, false).from(CLIENT_V6)),
    ("options in a fragment", |payload| {
        payload.behind_options(1, 8).v6_fragment(0, true).from(CLIENT_V6)
    }),
    ("a jumbo frame", |mut payload| {
        payload.bytes.resize(8900, 0);
        payload.from(CLIENT)
    }),
    ("a length of zero", |payload| {
        let mut frame = payload.from(CLIENT);
        frame[16..18].fill(0);
        frame
    }),
];

fn hiding_their_port() -> Vec<(&'static str, Vec<u8>)> {
    let padded = |frame: Vec<u8>| [frame, OTHER.to_be_bytes().repeat(10)].concat();
    let nested =
        |offset| udp(OTHER, 0).v6_fragment(offset, false).v6_fragment(0, true).from(CLIENT_V6);
    vec![
        ("a cut-off UDP header", udp(OTHER, 0).cut(3).from(CLIENT)),
        ("a cut-off TCP header", syn(OTHER).cut(2).from(CLIENT_V6)),
        ("a port in the padding", padded(udp(OTHER, 0).cut(2).from(CLIENT))),
        ("a cut-off extension", udp(OTHER, 0).behind_options(1, 64).cut(16).from(CLIENT_V6)),
        ("nine extension headers", udp(OTHER, 0).behind_options(9, 8).from(CLIENT_V6)),
        ("seventeen tags", tagged(&[DOT1Q; 17], udp(OTHER, 0).from(CLIENT))),
        ("a port that Linux trims off", udp(OTHER, 0).cut(7).v4_fragment(0, true)),
        ("a fragment in a fragment", nested(0)),
        ("a later fragment in a first one", nested(1448)),
    ]
}

fn untouched() -> Vec<(&'static str, Vec<u8>)> {
    vec![
        ("ARP", ethernet(0x0806, &[0; 28])),
        ("a ping", icmp(1, 8, 0).from(CLIENT)),
        ("neighbour discovery", icmp(58, 135, 0).from(CLIENT_V6)),
        ("SCTP to the port", Payload { protocol: 132, ..udp(PORT, 8) }.from(CLIENT)),
        ("a later IPv4 fragment", udp(PORT, 8).v4_fragment(1480, false)),
        ("a later IPv6 fragment", udp(PORT, 8).v6_fragment(1448, true).from(CLIENT_V6)),
        ("a cut-off IP header", ethernet(0x8100, &[0, 7, 8, 0, 0x45, 0])),
    ]
}

/// Checks how many of three copies pass, with an hour between cases to refill the bucket.
fn check(cases: impl IntoIterator<Item = (&'static str, Vec<u8>)>, expected: usize) {
    let cases: Vec<_> = cases.into_iter().collect();
    for mode in [Mode::Native, Mode::Generic, Mode::Tc] {
        let limiter =
            Simulator::in_mode(mode, policy("--port 8080 --rate 1/hour"), Options::new(MAX_KEYS))
                .unwrap();
        // Only native XDP has frames of several buffers here. The live tests send the others theirs.
        let cases = cases.iter().filter(|(_, frame)| mode == Mode::Native || frame.len() < 3000);
        for (hour, (description, frame)) in (0..).zip(cases) {
            let passed = passed(&limiter, frame, 3, Duration::from_hours(hour));
            assert_eq!(passed, expected, "{description}, in {mode} mode");
        }
    }
}

fn in_every_framing(port: u16) -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    FRAMINGS.iter().flat_map(move |&(description, frame)| {
        [udp(port, 16), syn(port), ack(port)].map(|payload| (description, frame(payload)))
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_protected_port_is_limited_in_every_framing() {
    check(in_every_framing(PORT), 1);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn another_port_is_untouched_in_every_framing() {
    check(in_every_framing(OTHER), 3);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_packet_that_hides_its_port_is_limited() {
    check(hiding_their_port(), 1);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn what_no_rule_names_is_untouched() {
    check(untouched(), 3);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_rule_for_one_protocol_leaves_the_other() {
    for (protocol, expected) in [("tcp", [1, 3]), ("udp", [3, 1])] {
        let limiter = limiter(&format!("--port 8080 --rate 1/hour --proto {protocol}"));
        let passes = |payload: Payload| passed(&limiter, &payload.from(CLIENT), 3, Duration::ZERO);
        assert_eq!([syn(PORT), udp(PORT, 0)].map(passes), expected);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn sources_share_a_bucket_only_within_their_prefix() {
    let cases = [
        ("", "192.0.2.1", "192.0.2.2", false),
        ("", "2001:db8::1", "2001:db8::ffff:2", true),
        ("", "2001:db8::1", "2001:db8:0:1::1", false),
        ("", "32.1.13.184", "2001:db8::", false),
        ("--ipv4-prefix 23", "192.0.2.1", "192.0.3.200", true),
        ("--ipv4-prefix 24", "192.0.2.1", "192.0.3.1", false),
        ("--ipv6-prefix 47", "2001:db8::1", "2001:db8:1::1", true),
        ("--ipv6-prefix 128", "2001:db8::1", "2001:db8::2", false),
        ("--ipv6-prefix 128", "192.0.2.1", "::ffff:192.0.2.1", false),
    ];
    for (flags, first, second, shared) in cases {
        let limiter = limiter(&format!("--port 8080 --rate 1/hour {flags}"));
        let passes = |source| passed(&limiter, &udp(PORT, 0).from(source), 3, Duration::ZERO);
        assert_eq!([first, second].map(passes), [1, usize::from(!shared)], "{first}, {second}");
    }
}
