//! `allow` and `deny`.

use std::{net::Ipv4Addr, time::Duration};

use ipnet::Ipv4Net;
use limiter_common::counters::List;

use crate::{limiter, packets::*, passed, passes_from};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn allow_beats_deny_and_both_come_before_rules() {
    let limiter = limiter(
        "--port 80 --rate 1/hour --allow 10.0.0.0/8,::1 --deny 10.1.0.0/16,255.255.255.255,::/0",
    );
    let sources = ["10.1.0.1", "::1", "255.255.255.255", "ffff::1", "11.0.0.1"];
    assert_eq!(sources.map(|source| passes_from(&limiter, source)), [3, 3, 0, 0, 1]);
    let stats = limiter.counters.stats().unwrap();
    assert_eq!([List::Allow, List::Deny].map(|list| stats.listed(list)), [6, 6]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_denied_source_loses_everything_but_what_a_host_cannot_do_without() {
    let limiter = limiter("--deny 0.0.0.0/0,::/0");
    let query = icmp(58, 130, 0).behind_extension(HOP_BY_HOP, 8).from("fe80::1");
    let cases = [
        ("a ping", icmp(1, 8, 0).from(CLIENT), 0),
        ("an IPv6 ping", icmp(58, 128, 0).from(CLIENT_V6), 0),
        ("port unreachable", icmp(1, 3, 3).from(CLIENT), 0),
        ("a later fragment", udp(1, 8).v4_fragment(1480, false), 0),
        ("ARP", ethernet(0x0806, &[0; 28]), 1),
        ("fragmentation needed", icmp(1, 3, 4).from(CLIENT), 1),
        ("packet too big", icmp(58, 2, 0).from(CLIENT_V6), 1),
        ("neighbour solicitation", with_hop_limit(255, icmp(58, 135, 0).from(CLIENT_V6)), 1),
        ("a multicast query", with_hop_limit(1, query), 1),
    ];
    for (description, frame, expected) in cases {
        assert_eq!(passed(&limiter, &frame, 1, Duration::ZERO), expected, "{description}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_dry_run_covers_the_deny_list() {
    let limiter = limiter("--deny 10.0.0.1 --dry-run");
    assert_eq!(passes_from(&limiter, "10.0.0.1"), 3);
    assert_eq!(limiter.counters.stats().unwrap().listed(List::Deny), 3);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn nested_and_repeated_prefixes_agree_with_a_plain_search() {
    let mut random = fastrand::Rng::with_seed(1);
    let address = |low: u32| Ipv4Addr::from_bits(0xffff_f000 | low);
    let mut list = |count, shortest| -> Vec<Ipv4Net> {
        (0..count)
            .map(|_| Ipv4Net::new_assert(address(random.u32(..4096)), random.u8(shortest..=32)))
            .collect()
    };
    let (allow, deny) = (list(100, 27), list(200, 25));
    let joined =
        |list: &[Ipv4Net]| list.iter().map(Ipv4Net::to_string).collect::<Vec<_>>().join(",");
    let limiter = limiter(&format!("--allow {} --deny {}", joined(&allow), joined(&deny)));
    for source in (0..4096).map(address) {
        let holds = |list: &[Ipv4Net]| list.iter().any(|prefix| prefix.contains(&source));
        let passes =
            passed(&limiter, &udp(80, 0).from(&source.to_string()), 1, Duration::ZERO) == 1;
        assert_eq!(passes, holds(&allow) || !holds(&deny), "{source}");
    }
}
