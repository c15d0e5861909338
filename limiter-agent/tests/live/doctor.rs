//! `doctor` foretells what the agent does, and attaches nothing.

use anyhow::{Context, Result};
use limiter_testbed::{
    Agent, Sandbox,
    xdp::{self, Mode, Program},
};
use serde_json::Value;

use crate::common::{BINARY, Host, assert_mentions, failure};
use crate::scene::{TEN_AN_HOUR, attached};

fn doctor(sandbox: &Sandbox, flags: &str, status: i32) -> Result<Value> {
    let outcome = sandbox.run(&format!("doctor --json {flags}"))?;
    assert_eq!(outcome.status.code(), Some(status), "{}{}", outcome.stdout, outcome.stderr);
    let report: Value = serde_json::from_str(&outcome.stdout)?;
    assert_eq!(report["can_run"], status == 0);
    Ok(report)
}

fn assert_refused_alike(sandbox: &Sandbox, flags: &str) -> Result<()> {
    let report = doctor(sandbox, flags, 1)?;
    let mut findings = report["findings"].as_array().into_iter().flatten();
    let problem = findings.find(|found| found["status"] == "problem").context("no problem")?;
    let refusal = failure(sandbox, &format!("{flags} --port 8080 --rate 10"), 1)?;
    assert_mentions(&refusal, &[problem["remedy"].as_str().context("no remedy")?]);
    assert!(!refusal.contains("os error"), "{refusal}");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_foretells_the_mode_of_each_kind_of_interface() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    pair.server
        .ip("tuntap add tun0 mode tun\ntuntap add tap0 mode tap\nlink add br0 type bridge")?;
    for (name, mode) in [
        ("server0", Mode::Tc),
        ("tun0", Mode::Tc),
        ("tap0", Mode::Native),
        ("lo", Mode::Tc),
        ("br0", Mode::Tc),
    ] {
        let report = doctor(&sandbox, &format!("--iface {name}"), 0)?;
        assert_eq!(report["interfaces"][0]["mode"], mode.to_string(), "{name}");
        assert_eq!(xdp::attached(&pair.server, name)?, None);
        let _agent =
            Agent::start(BINARY, &pair.server, &format!("--iface {name} --port 80 --rate 10"))?;
        assert_eq!(attached(&pair.server, name)?, [mode], "{name}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_foretells_the_mode_of_rules_that_send_replies() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    let flags = format!("{TEN_AN_HOUR} --action reject");
    assert_eq!(doctor(&sandbox, &flags, 0)?["interfaces"][0]["mode"], "tc");
    let without_rules = doctor(&sandbox, "--iface server0 --mode native", 0)?;
    assert_mentions(
        &without_rules.to_string(),
        &["if a rule sends replies, server0 may lose them"],
    );
    let _agent = Agent::start_in(&sandbox, &flags)?;
    assert_eq!(attached(&pair.server, "server0")?, [Mode::Tc]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_failed_attach_gives_the_same_remedy() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    pair.server.ip("link add br0 type bridge")?;
    assert_refused_alike(&sandbox, "--iface lo --mode native")?;
    assert_refused_alike(&sandbox, "--iface br0 --mode native")?;
    assert_refused_alike(&sandbox, "--iface server0 --pin /run/pin")
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn another_program_is_named_and_left_alone() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    let _theirs = Program::pass_all()?.attach(&pair.server, "server0", Mode::Native)?;
    let before = xdp::attached(&pair.server, "server0")?.context("nothing is attached")?;
    let report = doctor(&sandbox, "--iface server0", 0)?;
    assert_eq!(report["interfaces"][0]["mode"], "tc");
    assert_mentions(&report.to_string(), &["another XDP program", &format!("id {}", before.id)]);
    assert_refused_alike(&sandbox, "--iface server0 --mode generic")?;
    assert_eq!(xdp::attached(&pair.server, "server0")?, Some(before));
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_limiter_is_recognised() -> Result<()> {
    for (mode, program) in [("native", "limiter_xdp"), ("tc", "limiter_tc")] {
        let Host { pair: _pair, sandbox, .. } = Host::new()?;
        let _agent = Agent::start_in(&sandbox, &format!("{TEN_AN_HOUR} --mode {mode}"))?;
        let report = doctor(&sandbox, "--iface server0", 0)?;
        assert_mentions(&report.to_string(), &["has a limiter", program, "detach --pin"]);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_root_it_still_reports_the_rest() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    pair.server.ip("link add br0 type bridge\nlink set server0 mtu 1400 master br0")?;
    let outcome = sandbox.run_unprivileged("doctor --iface server0 --mode native")?;
    assert_eq!(outcome.status.code(), Some(1));
    assert_mentions(
        &outcome.stdout,
        &["sudo", "driver veth, MTU 1400", "queues", "bridge br0", "gro on"],
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_unknown_interface_is_a_mistake_of_usage() -> Result<()> {
    let Host { pair: _pair, sandbox, .. } = Host::new()?;
    assert_mentions(&failure(&sandbox, "doctor --iface absent0", 2)?, &["absent0", "server0"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_way_out_past_the_limiter_is_reported_for_a_challenge() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    limiter_testbed::Link::connect(&pair.client, &pair.server, 1)?;
    let rule = "--port 80 --unit connections --rate 1 --challenge";
    let said = |flags: &str| {
        anyhow::Ok(doctor(&sandbox, &format!("--iface server0 {flags}"), 0)?.to_string())
    };
    assert!(!said(&format!("{rule} always"))?.contains("can leave by"));
    for route in [
        "192.0.2.0/24 via 10.1.1.1",
        "default nexthop via 10.0.1.1 nexthop via 10.1.1.1",
        "2001:db8::/32 via fd00:0:1:1::1 table 7",
    ] {
        pair.server.ip(&format!("route add {route}"))?;
        assert_mentions(
            &said(&format!("{rule} always"))?,
            &["can leave by server1", "add --iface server1"],
        );
        for safe in [format!("{rule} off"), format!("--iface server1 {rule} always")] {
            assert!(!said(&safe)?.contains("can leave by"), "{route}: {safe}");
        }
        pair.server.ip(&format!("route del {route}"))?;
    }
    Ok(())
}
