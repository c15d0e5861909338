//! `top` as scripts use it.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use limiter_testbed::{Family::V4, PacketSender, Process, frames, wait_until};
use serde_json::{Value, json};

use crate::common::PORT;
use crate::{ONE_RULE, start};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_ten_heaviest_are_found_in_a_crowd() -> Result<()> {
    const CROWD: u32 = 200_000;
    let (pair, agent) = start(
        "max_keys = 1000000
        rule = [
            { name = 'trial', port = 8080, rate = '1/day', dry_run = true },
            { name = 'real', port = 8080, rate = '1/day' },
        ]",
    )?;
    let frame = |from: Ipv4Addr| frames::udp((from, 9).into(), pair.link.server(V4, PORT), &[]);
    let heavy: Vec<_> = (1..=10).map(|host| Ipv4Addr::new(192, 0, 2, host)).collect();
    let mut traffic = Vec::new();
    for number in 0..CROWD {
        let light = Ipv4Addr::from_bits(Ipv4Addr::new(100, 64, 0, 0).to_bits() + number);
        traffic.extend(vec![frame(light); 2 + number as usize % 2]);
        if number % 200 == 0 {
            traffic.extend(heavy.iter().copied().map(frame));
        }
    }
    PacketSender::open(&pair.client, "client0")?.send(&traffic)?;
    let sources = u64::from(CROWD) + 10;
    let refused = traffic.len() as u64 - sources;
    wait_until("every verdict", || Ok(agent.packets("real", "dropped")? >= refused))?;

    for (rule, dry_run) in [("trial", true), ("real", false)] {
        let top = agent.sandbox().run(&format!("top --json --rule {rule}"))?.success()?;
        let top: Value = serde_json::from_str(&top)?;
        let totals =
            json!({ "name": rule, "passed": sources, "refused": refused, "dry_run": dry_run });
        assert_eq!(top["rules"], json!([totals]));
        let keys = top["keys"].as_array().context("no keys")?;
        assert_eq!(keys.len(), 20);
        let mut found: Vec<Ipv4Addr> = Vec::new();
        for key in &keys[..10] {
            assert!(matches!(key["refused"].as_u64(), Some(3..=999)), "not a lower bound: {key}");
            found.push(serde_json::from_value(key["key"].clone())?);
        }
        found.sort();
        assert_eq!(found, heavy);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_a_terminal_it_prints_report_after_report() -> Result<()> {
    let (pair, agent) = start(ONE_RULE)?;
    let report = |args| agent.sandbox().run(args);
    assert!(report("top --once")?.success()?.ends_with("No key has been refused.\n"));
    assert_eq!(report("top --rule absent")?.status.code(), Some(2));
    pair.send_udp(V4, 0, PORT, 1)?;
    wait_until("the verdict", || Ok(agent.packets("web", "passed")? == 1))?;
    let twice = (report("top --once")?.success()? + "\n").repeat(2);
    let top = Process::spawn(agent.sandbox().command("top"))?;
    wait_until("two reports", || Ok(top.stdout()?.starts_with(&twice)))
}
