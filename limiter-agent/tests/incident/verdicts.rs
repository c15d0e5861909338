//! Seeing who sends, and being told first what matters.

use std::net::Ipv4Addr;

use anyhow::Result;
use limiter_testbed::{Family::V4, Process, wait_until};
use serde_json::json;

use crate::common::{Host, PORT, assert_mentions};
use crate::new_host;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn explain_list_and_unban_all_tell_of_a_penalty() -> Result<()> {
    let host = new_host()?;
    let _agent = host.start("--name ssh --rate 2/min --penalty 10min")?;
    let verdict = |address| {
        anyhow::Ok(host.output(&format!("explain {address}"))?.lines().next().unwrap().to_owned())
    };
    host.pair.send_udp(V4, 0, PORT, 3)?;
    host.pair.send_udp(V4, 1, PORT, 2)?;
    assert_mentions(
        &verdict("10.0.1.1")?,
        &["10.0.1.1: refused for ", "m", "penalty of rule \"ssh\"", "`refill 10.0.1.1`"],
    );
    assert_mentions(&verdict("10.0.1.2")?, &["s more, being over the limit of rule \"ssh\""]);
    assert_eq!(verdict("10.0.2.1")?, "10.0.2.1: within its limits");

    assert!(host.output("list")?.starts_with("penalty    10.0.1.1 "));
    assert_eq!(host.report("list")?["penalties"].as_array().unwrap().len(), 1);
    assert_mentions(
        &host.output("unban 10.0.1.1")?,
        &["10.0.1.1 is under a penalty", "`refill 10.0.1.1`"],
    );
    host.output("refill 10.0.1.1")?;
    assert_eq!(host.output("unban 10.0.1.1")?, "there was no ban of 10.0.1.1\n");

    host.output("ban 10.0.1.0/24 --for 2h")?;
    assert!(
        host.output("unban 10.0.1.1")?
            .starts_with("10.0.1.1 is still banned: the ban of 10.0.1.0/24")
    );
    assert!(verdict("10.0.1.1")?.starts_with("10.0.1.1: banned for "));
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_generous_dry_run_shows_who_passes_most_and_the_hosts_behind_a_prefix() -> Result<()> {
    let host = new_host()?;
    let _agent = host.start("--rate 1000/hour --ipv4-prefix 24 --dry-run")?;
    for (client, count) in [(0, 30), (1, 200), (2, 7)] {
        host.pair.send_udp(V4, client, PORT, count)?;
    }
    host.output("reload")?;
    let expected = json!([
        {"rule": "default", "key": "10.0.1.0/24", "passed": 230,
         "hosts": [{"address": "10.0.1.2", "passed": 200}, {"address": "10.0.1.1", "passed": 30}]},
        {"rule": "default", "key": "10.0.2.0/24", "passed": 7, "hosts": [{"address": "10.0.2.1", "passed": 7}]},
    ]);
    assert_eq!(host.report("top --by passed")?["keys"], expected);

    host.pair.send_udp(V4, 0, PORT, 1000)?;
    let refused = &host.report("top")?["keys"][0];
    assert_eq!(refused["hosts"], json!([{"address": "10.0.1.1", "refused": refused["refused"]}]));
    assert_mentions(&host.output("top --once")?, &["10.0.1.0/24", "from 10.0.1.1"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_heaviest_stands_out_among_a_flood_of_strangers() -> Result<()> {
    let host = new_host()?;
    let _agent = host.start("--rate 1000000")?;
    let heavy = Ipv4Addr::new(203, 0, 113, 7);
    host.send_from(
        (0..200_000)
            .map(|turn| if turn % 4 == 0 { heavy } else { Ipv4Addr::from_bits(11 << 24 | turn) }),
    )?;
    let keys = &host.report("top --by passed")?["keys"];
    let count = |rank: usize| keys[rank]["passed"].as_u64().unwrap();
    assert!(
        keys[0]["key"] == heavy.to_string() && count(0).abs_diff(50_000) < 25_000 && count(1) < 10,
        "{keys}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn reload_warns_of_a_rule_that_does_nothing() -> Result<()> {
    let (host, general) = (Host::new()?, "[[rule]]\nport = 80\nrate = 5\n");
    let _agent = host.start_configured_with(general, "--iface server0")?;
    let shadowed = format!("{general}[[rule]]\nport = 80\nrate = 500\nfrom = '100.64.9.0/24'");
    let said = host.reload(&shadowed)?.success()?;
    assert_mentions(&said, &["does nothing", r#"except = ["100.64.9.0/24"]"#]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_debug_log_names_each_kind_of_refusal_without_the_loaders_chatter() -> Result<()> {
    for (flags, word) in
        [("", "dropped"), ("--action reject", "rejected"), ("--dry-run", "would refuse")]
    {
        let host = new_host()?;
        let mut command =
            host.sandbox.command(&format!("--iface server0 --port {PORT} --rate 1/hour {flags}"));
        command.env("RUST_LOG", "debug");
        let agent = Process::spawn(command)?;
        let line = format!("{word} a packet from 10.0.1.1 to port {PORT}");
        wait_until(&line, || {
            host.pair.send_udp(V4, 0, PORT, 2)?;
            Ok(agent.stderr()?.contains(&line))
        })?;
        assert!(agent.stderr()?.lines().count() < 20, "{}", agent.stderr()?);
    }
    Ok(())
}
