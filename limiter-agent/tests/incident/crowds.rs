//! Seeing a crowd, in `top` and in `events`.

use std::net::Ipv4Addr;

use anyhow::Result;
use limiter_testbed::{Family::V4, PacketSender, Signal, frames};
use serde_json::{Value, json};

use crate::common::{Host, PORT, assert_mentions, failure};
use crate::new_host;

const NETWORKS: [&str; 3] = ["198.51.100.0/24", "203.0.113.0/24", "192.0.2.0/24"];

/// 750 bots in three networks send from port 123, in the ratio 4 : 2 : 1. Among them are scattered sources.
fn attack(host: &Host) -> Result<()> {
    let to = host.pair.link.server(V4, PORT);
    let frame = |turn: u32| {
        let Some(network) = [0, 0, 0, 0, 1, 1, 2].get(turn as usize % 8) else {
            return frames::udp(
                (Ipv4Addr::from_bits(11 << 24 | turn << 5), turn as u16).into(),
                to,
                &[],
            );
        };
        let first: ipnet::Ipv4Net = NETWORKS[*network].parse().unwrap();
        frames::udp(
            (Ipv4Addr::from_bits(first.addr().to_bits() + turn / 8 % 250), 123).into(),
            to,
            &[],
        )
    };
    PacketSender::open(&host.pair.client, "client0")?.send(&Vec::from_iter((0..400_000).map(frame)))
}

fn column(rows: &Value, name: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn top_names_the_networks_and_the_port_under_any_rule() -> Result<()> {
    for (rule, by) in [
        ("--rate 1/hour", "refused"),
        ("--key all --rate 10", "refused"),
        ("--rate 1000000", "passed"),
    ] {
        let host = new_host()?;
        let _agent = host.start(rule)?;
        attack(&host)?;
        let top =
            |flags| anyhow::Ok(host.report(&format!("top --by {by} {flags}"))?["keys"].clone());
        let networks = top("--per network --limit 3")?;
        assert_eq!(column(&networks, "key"), NETWORKS, "{rule}: {networks}");
        assert!(networks[0][by].as_u64().unwrap().abs_diff(200_000) < 60_000, "{networks}");
        assert_eq!(column(&top("--per source-port --limit 1")?, "key"), ["123/udp"]);
        assert_eq!(column(&top("--per source")?, "key").len(), 20);
        assert_mentions(
            &host.output(&format!("top --once --by {by} --per network"))?,
            &["PER SECOND", NETWORKS[0]],
        );
        failure(&host.sandbox, "top --once --by open --per network", 2)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn top_shows_what_deny_and_bans_drop() -> Result<()> {
    let host = new_host()?;
    let _agent = host.start("--rate 1/hour --deny 192.0.2.0/24")?;
    host.output("ban 203.0.113.9")?;
    let sources = [([192, 0, 2, 7], 30), ([203, 0, 113, 9], 20), ([198, 51, 100, 1], 11)];
    host.send_from(sources.into_iter().flat_map(|(address, count)| vec![address.into(); count]))?;
    let top = host.report("top")?;
    assert_eq!(top["lists"], json!({"deny": 30, "ban": 20}));
    let rows = json!([
        {"rule": "deny", "list": true, "key": "192.0.2.7", "refused": 30},
        {"rule": "ban", "list": true, "key": "203.0.113.9", "refused": 20},
        {"rule": "default", "key": "198.51.100.1", "refused": 10},
    ]);
    assert_eq!(top["keys"], rows);
    assert_eq!(column(&host.report("top --rule default")?["keys"], "key"), ["198.51.100.1"]);
    assert_eq!(column(&host.report("top --per network")?["keys"], "refused"), [30, 20, 10]);
    assert_mentions(&host.output("top --once")?, &["(deny)", "(ban)"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn events_sum_a_crowd_up_by_network() -> Result<()> {
    for rule in ["--rate 1/hour", "--key all --rate 10"] {
        let host = new_host()?;
        let agent = host.start(rule)?;
        attack(&host)?;
        agent.stop(Signal::SIGTERM)?;
        let events = host.events("")?;
        // A tick that falls on the first few packets sees no crowd yet, and names their keys.
        assert!(events.len() < 120, "{} events", events.len());
        let crowds = events.iter().filter(|event| event["event"] == "crowd");
        let crowd = crowds.max_by_key(|event| event["packets"].as_u64()).expect("no crowd");
        assert_eq!(column(&crowd["networks"], "prefix"), NETWORKS, "{crowd}");
        assert!(host.kinds("--addr 203.0.113.77")?.contains(&"crowd".into()));
        assert_mentions(&host.output("events")?, &["of a crowd: ", "% from 198.51.100.0/24"]);
    }
    Ok(())
}
