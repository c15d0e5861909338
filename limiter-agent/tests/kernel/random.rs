//! Random policies, packets, clocks, reloads and news from a fleet, through the kernel program and the [`model`].

use std::{fmt::Write, net::IpAddr, time::Duration};

use ipnet::IpNet;
use limiter_agent::datapath::{Outcome, Simulator};
use limiter_common::time::Moment;
use proptest::{collection::vec, option::weighted, prelude::*, sample::select};

use crate::{
    START, file_policy, fleet,
    model::{self, Model, PacketType, Policy, Rule},
    packets,
};

const ENDS: [(&str, &str); 6] = [
    ("10.0.0.1", "192.0.2.1"),
    ("10.0.0.1", "192.0.2.2"),
    ("10.0.0.2", "192.0.2.1"),
    ("10.0.1.1", "192.0.2.2"),
    ("fd00::1", "2001:db8::1"),
    ("fd00:0:0:1::1", "2001:db8::2"),
];
const PREFIXES: [&str; 6] =
    ["10.0.0.1/32", "10.0.0.0/24", "10.0.1.0/24", "fd00::/64", "192.0.2.2/32", "::/0"];

fn prefix(chance: f64) -> impl Strategy<Value = Option<IpNet>> {
    weighted(chance, select(&PREFIXES[..]).prop_map(|text| text.parse().unwrap()))
}

prop_compose! {
    fn rule()(
        ports in select(vec![vec![80], vec![80, 81], vec![81]]),
        proto in select(vec!["both", "both", "tcp", "udp"]),
        unit in select(vec!["packets", "packets", "packets", "bytes", "connections", "requests"]),
        algorithm in select(vec!["token-bucket", "leaky-bucket", "fixed-window", "token-bucket"]),
        limits in [(select(vec![1, 2, 5, 50]), 1..4u32), (select(vec![1, 2, 5, 50]), 1..4u32)],
        key in select(vec!["source", "source", "source", "destination", "all"]),
        prefixes in select(vec![(32, 64), (24, 48)]),
        (from, except, to, prefer) in (prefix(0.15), prefix(0.15), prefix(0.1), prefix(0.7)),
        per_network in select(vec![None, Some(1), Some(1), Some(2), Some(256)]),
        penalties in [select(vec![0, 0, 0, 1, 3]), select(vec![0, 0, 0, 1, 3])],
        (rejects, dry_run) in (prop::bool::weighted(0.2), prop::bool::weighted(0.15)),
        shared in weighted(0.4, select(vec!["local", "pass", "refuse"])),
    ) -> [Rule; 2] {
        let can_prefer = |version: usize| {
            key != "source" && algorithm != "fixed-window" && limits[version].1 > 1 && penalties[version] == 0
        };
        let (scale, is_tcp) = (if unit == "bytes" { 200 } else { 1 }, ["connections", "requests"].contains(&unit));
        [0, 1].map(|version| Rule {
            name: ' ',
            ports: ports.clone(),
            proto: if is_tcp { "tcp" } else { proto },
            unit,
            algorithm: if (unit, algorithm) == ("bytes", "fixed-window") { "token-bucket" } else { algorithm },
            rate: limits[version].0 * scale,
            burst: limits[version].1 * scale,
            penalty_seconds: penalties[version],
            per_network: per_network.filter(|_| key == "source"),
            prefer: prefer.filter(|_| can_prefer(version)),
            key, prefixes, from, except, to, rejects, dry_run, shared,
        })
    }
}

/// Three policies that draw on the same few rules, so that reloads keep, change, move and reuse names.
fn policies() -> impl Strategy<Value = Vec<Policy>> {
    let choice = (
        Just(vec![0, 1, 2, 3]).prop_shuffle(),
        1..=4usize,
        any::<[bool; 4]>(),
        prefix(0.2),
        prefix(0.2),
    );
    (vec(rule(), 4), vec(choice, 3)).prop_map(|(pool, choices)| {
        let policy = |(order, count, versions, allow, deny): (Vec<usize>, _, [bool; 4], _, _)| {
            let mut rules: Vec<_> = order[..count]
                .iter()
                .map(|&index| Rule {
                    name: ['a', 'b', 'c', 'a'][index],
                    ..pool[index][usize::from(versions[index])].clone()
                })
                .collect();
            let mut names = Vec::new();
            rules.retain(|rule| {
                !names.contains(&rule.name) && {
                    names.push(rule.name);
                    true
                }
            });
            Policy { allow, deny, rules }
        };
        choices.into_iter().map(policy).collect()
    })
}

fn text_of(policy: &Policy) -> String {
    let list = |key, prefix: Option<IpNet>| {
        prefix.map(|it| format!("{key} = '{it}'\n")).unwrap_or_default()
    };
    let mut text = format!(
        "redis = 'redis://192.0.2.1'\nreply_rate = 1000000\n{}{}",
        list("allow", policy.allow),
        list("deny", policy.deny)
    );
    for rule in &policy.rules {
        let Rule {
            name,
            ports,
            proto,
            unit,
            algorithm,
            rate,
            key,
            prefixes: (v4, v6),
            dry_run,
            ..
        } = rule;
        writeln!(
            text,
            "[[rule]]\nname = '{name}'\nport = {ports:?}\nproto = '{proto}'\nunit = '{unit}'\n\
             algorithm = '{algorithm}'\nrate = {rate}\nkey = '{key}'\nipv4_prefix = {v4}\n\
             ipv6_prefix = {v6}\ndry_run = {dry_run}"
        )
        .unwrap();
        text.extend([list("from", rule.from), list("except", rule.except), list("to", rule.to)]);
        let per_network = rule.per_network.map_or("off".into(), |times| times.to_string());
        text.extend([list("prefer", rule.prefer), format!("per_network = '{per_network}'\n")]);
        text.extend((!rule.is_window()).then(|| format!("burst = {}\n", rule.burst)));
        text.extend(
            (rule.penalty_seconds > 0).then(|| format!("penalty = '{}s'\n", rule.penalty_seconds)),
        );
        text.extend(rule.rejects.then_some("action = 'reject'\n"));
        text.extend(rule.shared.map(|it| format!("cluster = true\non_redis_failure = '{it}'\n")));
    }
    text
}

/// What follows an arrival.
#[derive(Clone, Copy, Debug, PartialEq)]
enum News {
    Sync,
    DrainedElsewhere,
    RedisDown,
    RedisUp,
}

#[derive(Clone, Debug)]
struct Arrival {
    news: Option<News>,
    after_milliseconds: u32,
    ends: (&'static str, &'static str),
    port: u16,
    kind: PacketType,
    data: usize,
    is_tagged: bool,
    copies: u32,
}

prop_compose! {
    fn arrival()(
        after_milliseconds in select(vec![0, 0, 0, 1, 10, 20, 20, 100, 200, 500]),
        ends in select(&ENDS[..]),
        port in select(vec![80, 80, 81, 82]),
        kind in select(vec![PacketType::Udp, PacketType::Syn, PacketType::Ack, PacketType::Request]),
        data in select(vec![0, 30, 150]),
        is_tagged in prop::bool::weighted(0.2),
        copies in 1..5u32,
        news in weighted(0.25, select(vec![
            News::Sync, News::DrainedElsewhere, News::RedisDown, News::RedisUp, News::RedisUp,
        ])),
    ) -> Arrival {
        Arrival { news, after_milliseconds, ends, port, kind, data, is_tagged, copies }
    }
}

impl Arrival {
    fn packet(&self, sequence: u32) -> (model::Packet, Vec<u8>) {
        // So that some SYNs are repeats, and some are not.
        let sequence = if self.kind == PacketType::Syn { sequence / 2 } else { sequence };
        let mut payload = match self.kind {
            PacketType::Udp => packets::udp(self.port, self.data),
            PacketType::Syn => packets::tcp(self.port, |header| {
                (header.syn, header.sequence_number) = (true, sequence)
            }),
            _ => packets::tcp(self.port, |header| {
                (header.ack, header.sequence_number) = (true, sequence)
            }),
        };
        match self.kind {
            PacketType::Request => payload.bytes.extend(b"GET / HTTP/1.1\r\n\r\n"),
            PacketType::Ack => payload.bytes.extend(vec![0; self.data]),
            _ => {}
        }
        let frame = payload.between(self.ends.0, self.ends.1);
        let [source, destination] =
            [self.ends.0, self.ends.1].map(|text| text.parse::<IpAddr>().unwrap());
        let length = frame.len() as u32 - 14;
        let packet = model::Packet {
            source,
            destination,
            port: self.port,
            kind: self.kind,
            length,
            sequence,
        };
        (packet, if self.is_tagged { packets::tagged(&[0x8100], frame) } else { frame })
    }
}

fn compare(
    limiter: &Simulator,
    model: &mut Model,
    arrival: &Arrival,
    sequence: u32,
    now: Duration,
) {
    let (packet, frame) = arrival.packet(sequence);
    let expected = model.judge(&packet, now.as_micros() as f64);
    let found = limiter.explain(&frame, now).unwrap();
    let verdicts: Vec<_> =
        found.rulings.iter().map(|ruling| (ruling.rule, ruling.verdict)).collect();
    let outcome_fits = match found.outcome {
        Outcome::Dropped | Outcome::Rejected => expected.is_refused,
        Outcome::Passed => !expected.is_refused && expected.wait == 0.0,
        Outcome::Delayed(wait) => {
            !expected.is_refused && (wait.as_secs_f64() * 1e6 - expected.wait).abs() < 0.01
        }
    };
    assert!(
        outcome_fits && verdicts == expected.verdicts,
        "{packet:?} at {now:?}: {found:?}, and not {expected:?}"
    );
    match arrival.news {
        Some(News::Sync) => assert_eq!(fleet::sync(limiter), model.sync()),
        Some(News::DrainedElsewhere) => {
            for ruling in found.rulings {
                let ends = model.drain_elsewhere(ruling.rule, &packet, now.as_micros() as f64);
                let ends = ends.map(|ends| ends.map(|end| Moment::from_nanos(end as u64 * 1000)));
                ends.into_iter().for_each(|ends| fleet::raise(limiter, ruling.key, ends));
            }
        }
        Some(news) => {
            model.is_redis_up = news == News::RedisUp;
            limiter.shared_buckets.set_lease(Moment(if model.is_redis_up { u64::MAX } else { 0 }));
        }
        None => {}
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, max_shrink_iters: 0, ..ProptestConfig::default() })]

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn the_kernel_agrees_with_the_model(policies in policies(), traffic in vec(vec(arrival(), 300), 3)) {
        let (mut limiter, mut model) = (fleet::node(&text_of(&policies[0])), Model::new(policies[0].clone()));
        let (mut now, mut sequences) = (START, 0..);
        for (turn, (policy, arrivals)) in policies.iter().zip(traffic).enumerate() {
            if turn > 0 {
                assert_eq!(fleet::sync(&limiter), model.sync());
                limiter.reload(file_policy(&text_of(policy))).unwrap();
                model.reload(policy.clone(), now.as_micros() as f64);
                // An inherited debt is rounded, so no later packet may fall exactly on its end.
                now += Duration::from_micros(1);
            }
            for arrival in arrivals {
                now += Duration::from_millis(arrival.after_milliseconds.into());
                for sequence in sequences.by_ref().take(arrival.copies as usize) {
                    compare(&limiter, &mut model, &arrival, sequence, now);
                }
            }
        }
    }
}
