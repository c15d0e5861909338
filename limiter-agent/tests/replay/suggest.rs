//! `suggest`, on several shapes of traffic. Its rule is always judged by `replay`.

use std::net::{Ipv4Addr, SocketAddr};

use fastrand::Rng;
use limiter_testbed::frames;

use crate::{NOW_MS, files::PLAIN, report, run};

const ABUSER: u32 = 666;
const NAT: u32 = 100;
const MINUTE: u64 = 60_000;

/// Clients, and the milliseconds at which they send.
type Traffic = Vec<(u32, u64)>;

/// `together` at a time, on average every `gap` milliseconds.
fn client(random: &mut Rng, number: u32, gap: f64, together: u64) -> Traffic {
    let (mut traffic, mut time) = (Vec::new(), random.f64() * gap);
    while (time as u64) < MINUTE {
        traffic.extend((0..together).map(|turn| (number, time as u64 + 5 * turn)));
        time -= gap * (1.0 - random.f64()).ln();
    }
    traffic
}

fn crowd(random: &mut Rng, gap: f64, together: u64) -> Traffic {
    (1..=54).flat_map(|number| client(random, number, gap, together)).collect()
}

fn capture(mut traffic: Traffic, port: u16) -> Vec<u8> {
    traffic.sort_by_key(|&(_, time)| time);
    let server = SocketAddr::from(([192, 0, 2, 1], port));
    PLAIN.of(traffic.into_iter().flat_map(|(client, time)| {
        let from =
            SocketAddr::from((Ipv4Addr::from(0x0a00_0000 + client), 20_000 + time as u16 % 30_000));
        let frames = match port {
            53 => [frames::udp(from, server, &[0; 40]), frames::udp(server, from, &[0; 90])],
            _ => [
                frames::tcp_syn(from, server),
                frames::tcp(from, server, b"GET / HTTP/1.1\r\n\r\n"),
            ],
        };
        frames.map(|frame| (NOW_MS + time, frame))
    }))
}

/// The suggestion, and whom it refuses.
fn suggest_and_replay(capture: &[u8], flags: &str) -> (String, Vec<String>) {
    let suggestion = run("suggest", capture, flags).success().unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("iface = 'eth0'\n{suggestion}")).unwrap();
    let replayed = report(capture, &format!("--config {}", file.path().display()));
    let refused = replayed["rules"][0]["refused"].as_array().unwrap().iter();
    (suggestion, refused.map(|it| it["source"].as_str().unwrap().to_owned()).collect())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn its_rule_refuses_the_abuser_and_nobody_else() {
    for seed in 0..2 {
        let random = &mut Rng::with_seed(seed);
        let with_nat = |random: &mut Rng, gap, together| {
            [crowd(random, gap, together), client(random, NAT, gap / 12.0, together)].concat()
        };
        let shapes = [
            ("page loads", 80, "connections", crowd(random, 15_000.0, 6), 25.0),
            ("steady DNS", 53, "packets", crowd(random, 1000.0, 1), 25.0),
            ("page loads and a NAT", 80, "connections", with_nat(random, 15_000.0, 6), 15.0),
            ("DNS and a NAT", 53, "packets", with_nat(random, 1000.0, 1), 12.0),
        ];
        for (shape, port, unit, ordinary, abusers_gap) in shapes {
            let (text, refused) = suggest_and_replay(&capture(ordinary.clone(), port), "");
            assert!(
                refused.is_empty()
                    && text.contains("No source stands far apart")
                    && !text.contains("prefer"),
                "{shape}: {text}"
            );
            assert!(
                text.contains(&format!("port = {port}\n")) && text.contains(unit),
                "{shape}: {text}"
            );

            let attacked = [ordinary, client(random, ABUSER, abusers_gap, 1)].concat();
            let (text, refused) = suggest_and_replay(&capture(attacked, port), "");
            assert_eq!(refused, ["10.0.2.154"], "{shape}: {text}");
            assert!(text.contains("#   10.0.2.154: "), "{shape}: {text}");
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_counts_in_the_unit_that_is_asked_for_and_finds_a_short_attack() {
    let random = &mut Rng::with_seed(7);
    let short_attack = (0..2000).map(|turn| (ABUSER, 30_000 + turn));
    let file = capture(crowd(random, 15_000.0, 6).into_iter().chain(short_attack).collect(), 80);
    for unit in ["packets", "bytes", "requests"] {
        let (text, refused) = suggest_and_replay(&file, &format!("--port 80,443 --unit {unit}"));
        assert!(text.contains(&format!("port = \"80,443\"\nunit = \"{unit}\"")), "{text}");
        assert_eq!(refused, ["10.0.2.154"], "{text}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_says_when_there_is_too_little_to_go_on() {
    let random = &mut Rng::with_seed(1);
    let one_client = capture(client(random, 1, 100.0, 1), 80);
    let one_instant = capture((1..100).map(|client| (client, 0)).collect(), 80);
    for (file, flags) in [(&one_client, ""), (&one_instant, ""), (&one_client, "--port 22")] {
        let outcome = run("suggest", file, flags);
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(1), ""));
        assert!(outcome.stderr.contains("too little to go on"), "{}", outcome.stderr);
    }
    let few = capture((1..=8).flat_map(|number| client(random, number, 1000.0, 1)).collect(), 80);
    assert!(suggest_and_replay(&few, "").0.contains("little to go on"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_forged_flood_in_the_capture_makes_no_outliers_of_the_real_clients() {
    let forged = (0..3000).map(|number| (1000 + number, 20 * u64::from(number)));
    let file =
        capture(crowd(&mut Rng::with_seed(3), 500.0, 1).into_iter().chain(forged).collect(), 53);
    let (text, refused) = suggest_and_replay(&file, "");
    assert!(refused.is_empty() && text.contains("3000 sources sent only once"), "{text}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_crowd_gets_a_total_cap_that_has_room_for_the_calm_traffic() {
    let random = &mut Rng::with_seed(5);
    let calm = crowd(random, 1000.0, 1);
    let bots = Traffic::from_iter((1000..1600).flat_map(|bot| client(random, bot, 1000.0, 1)));
    let cap_refuses = |suggestion: &str, traffic: &Traffic| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, suggestion).unwrap();
        let replayed =
            report(&capture(traffic.clone(), 53), &format!("--config {}", file.path().display()));
        !replayed["rules"][1]["refused"].as_array().unwrap().is_empty()
    };
    for (start, evidence) in [(40_000, "A crowd of"), (0, "send nearly alike")] {
        let attack = Traffic::from_iter(
            bots.iter().copied().filter(|&(_, time)| time >= start).chain(calm.clone()),
        );
        let text = run("suggest", &capture(attack.clone(), 53), "").success().unwrap();
        assert!(text.contains(evidence) && text.contains("prefer = \"regulars\""), "{text}");
        assert_eq!([&calm, &attack].map(|it| cap_refuses(&text, it)), [false, true], "{text}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_counts_quic_as_connections_and_blocks_reflection_and_caps_pings() {
    let random = &mut Rng::with_seed(2);
    let (server, initial) =
        (SocketAddr::from(([192, 0, 2, 1], 443)), [&[0xc0, 0, 0, 0, 1][..], &[0; 1200]].concat());
    let from =
        |client: u32, port: u16| SocketAddr::from((Ipv4Addr::from(0x0a00_0000 + client), port));
    let visits = crowd(random, 5000.0, 1).into_iter().flat_map(|(client, time)| {
        let from = from(client, 20_000 + time as u16 % 30_000);
        [&initial[..], &initial, &[0x40; 90]].map(|data| (time, frames::udp(from, server, data)))
    });
    let visits = Vec::from_iter(visits);
    let attacks = (0..1000).flat_map(|turn| {
        let reflector = from(5000 + turn, [123, 11211][turn as usize % 2]);
        [frames::udp(reflector, server, &[0; 400]), frames::icmp(reflector.ip(), server.ip(), 8, 0)]
            .map(|it| (u64::from(turn), it))
    });
    let mut packets =
        Vec::from_iter(visits.iter().cloned().chain(attacks).map(|(time, it)| (NOW_MS + time, it)));
    packets.sort_by_key(|(time, _)| *time);
    let file = PLAIN.of(packets);
    let text = run("suggest", &file, "").success().unwrap();
    assert!(
        text.contains("source_port = \"123,11211\"") && text.contains("unit = \"connections\""),
        "{text}"
    );

    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, &text).unwrap();
    let rules = &report(&file, &format!("--config {}", config.path().display()))["rules"];
    let count = |rule: usize, verdict: &str| rules[rule]["packets"][verdict].as_u64().unwrap();
    assert_eq!(
        [count(0, "dropped"), count(2, "passed"), count(2, "dropped")],
        [1000, visits.len() as u64 / 3, 0]
    );
    assert!(count(1, "dropped") > 750, "{rules}");
}
