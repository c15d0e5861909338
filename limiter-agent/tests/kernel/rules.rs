//! What each key of a rule means.

use std::time::Duration;

use limiter_common::counters::Verdict;

use crate::{configured, limiter, packets::*, passed, passes_from};

const NOW: Duration = Duration::ZERO;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn connections_are_syns_without_ack() {
    let limiter = limiter("--port 80 --rate 2/hour --unit connections");
    let syn_ack = tcp(80, |header| (header.syn, header.ack) = (true, true));
    let payloads = [syn(80), ack(80), syn_ack, udp(80, 0), syn(80).cut(8)];
    assert_eq!(
        payloads.map(|payload| passed(&limiter, &payload.from(CLIENT), 5, NOW)),
        [2, 5, 5, 5, 0]
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn byte_rates_hold_from_a_kilobyte_to_a_hundred_gigabits() {
    for (rate, bytes_a_second) in [("1kB/s", 1e3), ("20MB/s", 2e7), ("100Gbit/s", 12.5e9)] {
        let limiter = limiter(&format!("--port 80 --rate {rate} --burst 2000"));
        let (frame, gap) =
            (udp(80, 972).from(CLIENT), Duration::from_secs_f64(500.0 / bytes_a_second));
        let total: usize = (0..1000).map(|step| passed(&limiter, &frame, 1, gap * step)).sum();
        assert_eq!(total, 501, "{rate}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_refused_large_packet_does_not_bar_a_small_one() {
    let limiter = limiter("--port 80 --rate 1kB/min --burst 1100");
    let passes = |data| passed(&limiter, &udp(80, data).from(CLIENT), 3, NOW);
    assert_eq!([972, 22, 1400].map(passes), [1, 2, 0]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_datagram_pays_once_however_it_is_fragmented() {
    let first = |id| Datagram::new(CLIENT, id).first(udp(80, 2972).cut(1480));
    let later = Datagram::new(CLIENT, 0).fragment(udp(0, 1472), 1480, false);
    for (port, expected) in [("80", [2, 9]), ("any", [4, 0])] {
        let limiter = limiter(&format!("--port {port} --rate 1kB/hour --burst 6000"));
        let firsts = (0..9).map(|id| passed(&limiter, &first(id), 1, NOW)).sum();
        assert_eq!([firsts, passed(&limiter, &later, 9, NOW)], expected);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_client_that_keeps_sending_gets_a_new_window_on_time() {
    let (limiter, frame) =
        (limiter("--port 80 --rate 10/300s --algorithm fixed-window"), udp(80, 0).from(CLIENT));
    let admitted =
        (0..700).filter(|&second| passed(&limiter, &frame, 1, Duration::from_secs(second)) == 1);
    assert_eq!(
        admitted.collect::<Vec<_>>(),
        (0..10).chain(300..310).chain(600..610).collect::<Vec<_>>()
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_penalty_lasts_its_time_and_refusals_do_not_extend_it() {
    let (limiter, frame) = (limiter("--port 80 --rate 2 --penalty 1min"), udp(80, 0).from(CLIENT));
    let times = [0, 30_000, 59_999, 60_000].map(Duration::from_millis);
    assert_eq!(times.map(|time| passed(&limiter, &frame, 3, time)), [2, 0, 0, 2]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_key_decides_who_shares() {
    let ends =
        [(CLIENT, SERVER), ("192.0.2.2", SERVER), (CLIENT, "198.51.100.2"), (CLIENT_V6, SERVER_V6)];
    for (key, expected) in
        [("source", [1, 1, 0, 1]), ("destination", [1, 0, 1, 1]), ("all", [1, 0, 0, 0])]
    {
        let limiter = limiter(&format!("--port 80 --rate 1/hour --key {key}"));
        assert_eq!(
            ends.map(|(from, to)| passed(&limiter, &udp(80, 0).between(from, to), 3, NOW)),
            expected,
            "{key}"
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_group_shares_one_bucket_across_families_and_the_first_group_wins() {
    let limiter = configured(
        "[groups]\nz = ['10.1.0.0/16', '2001:db8::/32']\na = '10.0.0.0/8'\n\
         [[rule]]\nport = 80\nrate = '4/hour'\nkey = 'group'",
    );
    let sources = ["10.1.0.1", "2001:db8::1", "10.2.0.1", "10.3.0.1", "11.0.0.1", "11.0.0.1"];
    assert_eq!(sources.map(|source| passes_from(&limiter, source)), [3, 1, 3, 1, 3, 3]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn to_from_and_except_narrow_a_rule() {
    let limiter = limiter(
        "--port 80 --rate 1/hour --to 198.51.100.0/25,2001:db8:ffff::1 \
         --from 10.0.0.0/8,2001:db8::/32 --except 10.9.0.0/16,2001:db8:9::/48",
    );
    let limited = ["10.0.0.0", "10.8.255.255", "10.10.0.0", "10.255.255.255", "2001:db8:8::1"];
    assert_eq!(limited.map(|source| passes_from(&limiter, source)), [1; 5]);
    let free = ["9.255.255.255", "10.9.0.0", "11.0.0.0", "2001:db8:9::1", "2001:db9::"];
    assert_eq!(free.map(|source| passes_from(&limiter, source)), [3; 5]);
    assert_eq!(passed(&limiter, &udp(80, 0).between("10.0.0.7", "198.51.100.128"), 4, NOW), 4);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn rules_apply_in_order_and_the_first_refusal_is_final() {
    let limiter = configured(
        "[[rule]]\nport = 80\nrate = '1/hour'\ndry_run = true\n\
         [[rule]]\nport = 80\nrate = '2/hour'\n\
         [[rule]]\nport = 80\nrate = '3/hour'\nkey = 'all'",
    );
    assert_eq!(["10.0.0.1", "10.0.0.2"].map(|source| passes_from(&limiter, source)), [2, 1]);
    let verdicts = [Verdict::Passed, Verdict::Dropped, Verdict::WouldRefuse];
    let rules = limiter.counters.stats().unwrap().rules;
    let counts: Vec<_> =
        rules.iter().map(|rule| verdicts.map(|verdict| rule.packets(verdict))).collect();
    assert_eq!(counts, [[2, 0, 4], [4, 2, 0], [3, 1, 0]]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn sixty_four_rules_can_all_judge_one_packet() {
    let rule = |left| {
        format!("[[rule]]\nport = 80\nrate = '{left}/hour'\nfrom = '10.0.0.0/8'\nto = '{SERVER}'\n")
    };
    let limiter = configured(&(2..66).rev().map(rule).collect::<String>());
    assert_eq!(passes_from(&limiter, "10.0.0.1"), 2);
    let rules = limiter.counters.stats().unwrap().rules;
    let counts: Vec<_> = rules.iter().map(|rule| rule.packets(Verdict::Passed)).collect();
    assert_eq!(counts, [vec![3; 63], vec![2]].concat());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_example_limits_what_it_says() {
    let cases = [
        ("https-api", syn(443).from("198.18.0.1"), 200),
        ("https-api", syn(443).from("203.0.113.1"), 500),
        ("dns", udp(53, 30).from("198.18.0.1"), 400),
        ("dns", syn(53).from("198.18.0.1"), 200),
        ("game-server", udp(27015, 30).from("198.18.0.1"), 1500),
        ("game-server", udp(27015, 972).from("198.18.0.1"), 500),
        ("game-server", udp(27015, 30).sent_from(123).from("198.18.0.1"), 0),
        ("game-server", udp(27015, 1400).from("198.18.0.1"), 0),
        ("game-server", icmp(ICMP, 8, 0).from("198.18.0.1"), 100),
        ("website", syn(443).from("198.18.0.1"), 200),
        ("crowd", syn(443).from("198.18.0.1"), 200),
        ("syn-flood", syn(443).from("198.18.0.1"), 200),
        ("ssh", syn(22).from("198.18.0.1"), 200),
        ("ssh", syn(22).from("192.0.2.1"), 2000),
    ];
    for (example, frame, expected) in cases {
        let limiter =
            limiter(&format!("--config {}/../examples/{example}.toml", env!("CARGO_MANIFEST_DIR")));
        assert_eq!(passed(&limiter, &frame, 2000, NOW), expected, "{example}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn no_example_refuses_ordinary_use() {
    // So many at once, every so many milliseconds.
    let uses = [
        ("ssh", "an scp loop", syn(22), 1, 125),
        ("ssh", "a parallel deployment", syn(22), 100, 15_000),
        ("https-api", "twenty browsers in an office", syn(443), 120, 10_000),
        ("website", "the same", syn(443), 120, 10_000),
        ("crowd", "the same", syn(443), 120, 10_000),
        ("syn-flood", "the same", syn(443), 120, 10_000),
        ("game-server", "a dozen players at a party", udp(27015, 100), 12, 16),
        ("dns", "a resolver that has been sent to TCP", syn(53), 10, 100),
    ];
    for (example, what, packet, count, every) in uses {
        let limiter =
            limiter(&format!("--config {}/../examples/{example}.toml", env!("CARGO_MANIFEST_DIR")));
        let frame = packet.from("198.18.0.1");
        for turn in 0..400.min(2000 / count as u64) {
            let time = NOW + std::time::Duration::from_millis(turn * every);
            assert_eq!(
                passed(&limiter, &frame, count, time),
                count,
                "{example}: {what}, in turn {turn}"
            );
        }
    }
}
