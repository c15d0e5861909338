//! The ICMP that a denied source may still send, and how much of it.

use std::time::Duration;

use limiter_common::counters::List;

use crate::{limiter, packets::*, passed};

const NOW: Duration = Duration::ZERO;
const DENY_ALL: &str = "--deny 0.0.0.0/0,::/0";
const LINK_LOCAL: &str = "fe80::1";
const NEIGHBOUR_DISCOVERY: [u8; 5] = [133, 134, 135, 136, 137];
const MLD: [u8; 4] = [130, 131, 132, 143];

fn icmpv6(kind: u8, source: &str, hop_limit: u8) -> Vec<u8> {
    with_hop_limit(hop_limit, icmp(ICMPV6, kind, 0).from(source))
}

fn fragmentation_needed(source: &str) -> Vec<u8> {
    icmp(ICMP, 3, 4).from(source)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_icmpv6_type_is_exempt_only_with_its_hop_limit_and_source() {
    let limiter = limiter(DENY_ALL);
    let cases = [
        (CLIENT_V6, 255, NEIGHBOUR_DISCOVERY.as_slice()),
        (LINK_LOCAL, 255, &NEIGHBOUR_DISCOVERY),
        ("::", 255, &NEIGHBOUR_DISCOVERY),
        (LINK_LOCAL, 1, &MLD),
        ("::", 1, &MLD),
        (CLIENT_V6, 254, &[]),
        (CLIENT_V6, 1, &[]),
        (LINK_LOCAL, 2, &[]),
        ("fec0::1", 1, &[]),
    ];
    for (source, hop_limit, on_link) in cases {
        let exempt: Vec<_> = (0..=255)
            .filter(|&kind| passed(&limiter, &icmpv6(kind, source, hop_limit), 1, NOW) == 1)
            .collect();
        assert_eq!(exempt, [&[2], on_link].concat(), "from {source} with hop limit {hop_limit}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_fragment_is_never_exempt() {
    let limiter = limiter(DENY_ALL);
    let start = |source, payload| Datagram::new(source, 1).first(payload);
    let cases = [
        ("fragmentation needed", start(CLIENT, icmp(ICMP, 3, 4))),
        ("packet too big", start(CLIENT_V6, icmp(ICMPV6, 2, 0))),
        ("a solicitation", with_hop_limit(255, start(CLIENT_V6, icmp(ICMPV6, 135, 0)))),
        ("a multicast report", with_hop_limit(1, start(LINK_LOCAL, icmp(ICMPV6, 143, 0)))),
    ];
    for (description, frame) in cases {
        assert_eq!(passed(&limiter, &frame, 1, NOW), 0, "{description}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_hundred_a_second_are_exempt_and_the_rest_count_as_denied() {
    for frame in
        [fragmentation_needed(CLIENT), icmpv6(2, CLIENT_V6, 64), icmpv6(135, CLIENT_V6, 255)]
    {
        let limiter = limiter(DENY_ALL);
        let times = [0, 255, 60_000].map(Duration::from_millis);
        assert_eq!(times.map(|time| passed(&limiter, &frame, 300, time)), [100, 25, 100]);
        assert_eq!(limiter.counters.stats().unwrap().listed(List::Deny), 900 - 225);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_source_has_one_budget_for_path_mtu_errors_and_one_for_the_link() {
    let limiter = limiter(DENY_ALL);
    let frames = [
        fragmentation_needed(CLIENT),
        fragmentation_needed("192.0.2.2"),
        icmpv6(2, LINK_LOCAL, 64),
        icmpv6(135, LINK_LOCAL, 255),
        icmpv6(136, LINK_LOCAL, 255),
        icmpv6(143, LINK_LOCAL, 1),
        icmpv6(2, CLIENT_V6, 64),
        icmpv6(135, CLIENT_V6, 255),
    ];
    let passes = frames.map(|frame| passed(&limiter, &frame, 150, NOW));
    assert_eq!(passes, [100, 100, 100, 100, 0, 0, 100, 100]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn icmp_is_not_limited_from_a_source_on_no_list_or_on_a_dry_run() {
    for flags in ["--deny 203.0.113.1 --port any --rate 1/hour", &format!("{DENY_ALL} --dry-run")] {
        let limiter = limiter(flags);
        let frames = [
            fragmentation_needed(CLIENT),
            icmpv6(2, CLIENT_V6, 64),
            icmpv6(135, CLIENT_V6, 255),
            icmpv6(135, CLIENT_V6, 64),
        ];
        assert_eq!(frames.map(|frame| passed(&limiter, &frame, 300, NOW)), [300; 4], "{flags}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn no_source_spends_anothers_budget_until_all_together_have_had_6400() {
    let limiter = limiter(DENY_ALL);
    let from = |host| passed(&limiter, &fragmentation_needed(&format!("192.0.2.{host}")), 101, NOW);
    assert_eq!((1..=65).map(from).collect::<Vec<_>>(), [&[100; 64][..], &[0]].concat());
}
