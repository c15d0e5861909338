//! Later fragments follow their first, and orphans have a budget.

use std::time::Duration;

use limiter_agent::datapath::{Outcome, Simulator};
use limiter_common::counters::Verdict;

use crate::{START, configured, limiter, packets::*, passed};

const NOW: Duration = Duration::ZERO;
const ONE_AN_HOUR: &str = "--port 80 --rate 1/hour";
const FULL: u16 = 1448;

/// More copies than the budget holds, so that what passes tells a fragment's standing: all of them if
/// its first was admitted, none if that was refused, and the budget if it is an orphan.
pub const COPIES: usize = 200;

/// Each client, with how many full fragments fit in 384 KiB at their IP length plus 2048.
const BUDGETS: [(&str, usize); 2] = [(CLIENT, 111), (CLIENT_V6, 110)];

fn first(datagram: Datagram, port: u16) -> Vec<u8> {
    datagram.first(udp(port, 60_000).cut(FULL.into()))
}

fn admits(limiter: &Simulator, datagram: Datagram, port: u16) -> bool {
    passed(limiter, &first(datagram, port), 1, NOW) == 1
}

fn copies_passed(limiter: &Simulator, datagram: Datagram, time: Duration) -> usize {
    passed(limiter, &datagram.later(UDP, FULL, FULL.into()), COPIES, time)
}

/// How many pass of the 40 fragments that follow the first, sent backwards.
fn tail_passed(limiter: &Simulator, datagram: Datagram) -> usize {
    let fragments = (1..=40).rev().map(|number| datagram.later(UDP, number * FULL, FULL.into()));
    fragments.map(|fragment| passed(limiter, &fragment, 1, NOW)).sum()
}

/// A limiter that has admitted datagram 1 from `source`, and refused datagram 2.
fn after_two_datagrams(source: &str, flags: &str) -> Simulator {
    let limiter = limiter(&format!("{ONE_AN_HOUR} {flags}"));
    assert_eq!([1, 2].map(|id| admits(&limiter, Datagram::new(source, id), 80)), [true, false]);
    limiter
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn later_fragments_share_the_fate_of_their_first_and_are_not_counted_by_its_rule() {
    for (source, _) in BUDGETS {
        let limiter = after_two_datagrams(source, "");
        let passes = [1, 2].map(|id| copies_passed(&limiter, Datagram::new(source, id), NOW));
        assert_eq!(passes, [COPIES, 0], "{source}");
        let rule = &limiter.counters.stats().unwrap().rules[0];
        assert_eq!(
            [Verdict::Passed, Verdict::Dropped].map(|verdict| rule.packets(verdict)),
            [1, 1]
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_rest_of_a_rejected_datagram_is_dropped_without_an_answer() {
    for (source, _) in BUDGETS {
        let limiter = after_two_datagrams(source, "--action reject");
        let later = Datagram::new(source, 2).later(UDP, FULL, 8);
        assert_eq!(limiter.judge(&later, START).unwrap(), Outcome::Dropped, "{source}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_rest_of_a_delayed_datagram_passes() {
    for (source, _) in BUDGETS {
        let limiter = after_two_datagrams(source, "--algorithm leaky-bucket --burst 2");
        assert_eq!(copies_passed(&limiter, Datagram::new(source, 2), NOW), COPIES, "{source}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_refusal_covers_only_the_same_addresses_id_and_protocol() {
    let [v4, v6] = [CLIENT, CLIENT_V6].map(|source| Datagram::new(source, 2));
    let cases = [
        ("the same in IPv4", v4, UDP, 0),
        ("the same in IPv6", v6, UDP, 0),
        ("another protocol", v4, TCP, 1),
        ("another IPv4 id", Datagram { id: 0x102, ..v4 }, UDP, 1),
        ("another IPv6 id", Datagram { id: 0x1_0002, ..v6 }, UDP, 1),
        ("another IPv4 source", Datagram { source: "192.0.2.2", ..v4 }, UDP, 1),
        ("another source in the /64", Datagram { source: "2001:db8:1::2", ..v6 }, UDP, 1),
        ("another IPv4 destination", Datagram { destination: "198.51.100.2", ..v4 }, UDP, 1),
        ("another IPv6 destination", Datagram { destination: "2001:db8:ffff::2", ..v6 }, UDP, 1),
    ];
    let limiter = after_two_datagrams(CLIENT, "");
    assert_eq!([1, 2].map(|id| admits(&limiter, Datagram { id, ..v6 }, 80)), [true, false]);
    for (description, datagram, protocol, expected) in cases {
        let fragment = datagram.later(protocol, FULL, 8);
        assert_eq!(passed(&limiter, &fragment, 1, NOW), expected, "{description}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_datagram_is_remembered_for_two_seconds() {
    for (source, budget) in BUDGETS {
        for (id, while_remembered) in [(1, COPIES), (2, 0)] {
            let limiter = after_two_datagrams(source, "");
            let passes = [1900, 2100].map(|time| {
                copies_passed(&limiter, Datagram::new(source, id), Duration::from_millis(time))
            });
            assert_eq!(passes, [while_remembered, budget], "datagram {id} from {source}");
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_orphan_budget_refills_over_a_minute() {
    for (source, budget) in BUDGETS {
        let limiter = limiter(ONE_AN_HOUR);
        let passes = [(1, 0), (2, 0), (3, 30), (4, 600)].map(|(id, time)| {
            copies_passed(&limiter, Datagram::new(source, id), Duration::from_secs(time))
        });
        assert_eq!(passes, [budget, 0, 56, budget], "{source}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_tiny_orphan_still_weighs_its_buffer() {
    let limiter = limiter(ONE_AN_HOUR);
    let passes = |source| passed(&limiter, &Datagram::new(source, 1).later(UDP, 8, 8), COPIES, NOW);
    assert_eq!([CLIENT, CLIENT_V6].map(passes), [189, 186]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_ipv4_address_and_each_64_has_its_own_orphan_budget() {
    let limiter = limiter(ONE_AN_HOUR);
    let sources = [CLIENT, "192.0.2.2", CLIENT_V6, "2001:db8:1::2", "2001:db8:1:1::1"];
    let passes = sources.map(|source| copies_passed(&limiter, Datagram::new(source, 1), NOW));
    assert_eq!(passes, [111, 111, 110, 0, 110]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn orphans_are_bounded_only_where_an_enforcing_rule_could_apply() {
    let cases = [
        ("--dry-run", COPIES),
        ("--proto tcp", COPIES),
        ("--from 10.0.0.0/8", COPIES),
        ("--to 10.0.0.0/8", COPIES),
        ("--except 192.0.2.0/24", COPIES),
        ("--allow 192.0.2.0/24", COPIES),
        ("--proto udp --from 192.0.2.0/24 --to 198.51.100.0/24", 111),
    ];
    for (flags, expected) in cases {
        let limiter = limiter(&format!("{ONE_AN_HOUR} {flags}"));
        assert_eq!(copies_passed(&limiter, Datagram::new(CLIENT, 1), NOW), expected, "{flags}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_rule_on_a_dry_run_drops_no_fragment_beside_one_that_enforces() {
    let limiter = configured(
        "[[rule]]\nport = 80\nrate = '1/hour'\ndry_run = true\n\
         [[rule]]\nport = 81\nrate = '1/hour'",
    );
    for (source, _) in BUDGETS {
        for datagram in [1, 2].map(|id| Datagram::new(source, id)) {
            assert!(admits(&limiter, datagram, 80));
            assert_eq!(copies_passed(&limiter, datagram, NOW), COPIES, "{source}");
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_sender_that_always_sends_backwards_loses_nothing() {
    for port in [80, 81] {
        let limiter = limiter("--port 80 --rate 100/hour");
        for (source, budget) in BUDGETS {
            for datagram in (1..=100).map(|id| Datagram::new(source, id)) {
                assert_eq!(tail_passed(&limiter, datagram), 40, "{source} to port {port}");
                assert!(admits(&limiter, datagram, port));
            }
            assert_eq!(copies_passed(&limiter, Datagram::new(source, 0), NOW), budget);
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_refused_first_fragment_gives_no_budget_back() {
    for (source, budget) in BUDGETS {
        let (limiter, datagram) = (after_two_datagrams(source, ""), Datagram::new(source, 3));
        assert_eq!((tail_passed(&limiter, datagram), admits(&limiter, datagram, 80)), (40, false));
        assert_eq!(copies_passed(&limiter, Datagram::new(source, 4), NOW), budget - 40, "{source}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_first_fragment_gives_back_only_what_its_own_orphans_took_and_only_once() {
    let limiter = limiter(ONE_AN_HOUR);
    for (source, budget) in BUDGETS {
        let [parked, filler, turned_away, last] = [1, 2, 3, 4].map(|id| Datagram::new(source, id));
        assert_eq!(tail_passed(&limiter, parked), 40);
        assert_eq!(copies_passed(&limiter, filler, NOW), budget - 40, "{source}");
        assert_eq!(tail_passed(&limiter, turned_away), 0);
        for datagram in [parked, parked, turned_away] {
            assert!(admits(&limiter, datagram, 81));
        }
        assert_eq!(copies_passed(&limiter, last, NOW), 40, "{source}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_source_without_budget_still_reaches_another_port_in_order() {
    for (source, budget) in BUDGETS {
        let (limiter, datagram) = (after_two_datagrams(source, ""), Datagram::new(source, 4));
        assert_eq!(copies_passed(&limiter, Datagram::new(source, 3), NOW), budget, "{source}");
        assert_eq!((admits(&limiter, datagram, 81), tail_passed(&limiter, datagram)), (true, 40));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_denied_source_displaces_nobody_elses_datagram() {
    const DENIED: &str = "203.0.113.9";
    let limiter = after_two_datagrams(CLIENT, &format!("--deny {DENIED}"));
    assert!((0..30_000).all(|id| !admits(&limiter, Datagram::new(DENIED, id), 80)));
    assert_eq!(copies_passed(&limiter, Datagram::new(CLIENT, 1), NOW), COPIES);
}
