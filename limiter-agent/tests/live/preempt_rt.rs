//! A real-time kernel may interrupt the program with itself, so the agent does not start there.

use anyhow::Result;
use limiter_testbed::{Agent, Pair, Sandbox};
use serde_json::Value;

use crate::common::{Host, assert_mentions, failure};
use crate::scene::{TEN_AN_HOUR, attached};

/// A host whose kernel says that it was built with `preemption`.
fn host(preemption: &str) -> Result<(Pair, Sandbox)> {
    let Host { pair, sandbox, .. } = Host::new()?;
    let version = format!("#1 SMP {preemption} Debian 6.1.140-1 (2025-05-22)\n");
    sandbox.write("/run/version", version)?;
    sandbox.exec("mount", "--bind /run/version /proc/sys/kernel/version")?;
    assert_mentions(&sandbox.exec("cat", "/proc/sys/kernel/version")?, &[preemption]);
    Ok((pair, sandbox))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_agent_says_why_and_attaches_nothing() -> Result<()> {
    let (pair, sandbox) = host("PREEMPT_RT")?;
    // With a pin, whatever it attached would outlive it.
    for flags in ["", "--pin /sys/fs/bpf/limiter", "--pin /sys/fs/bpf/limiter --mode tc"] {
        assert_mentions(&failure(&sandbox, &format!("{TEN_AN_HOUR} {flags}"), 1)?, &["PREEMPT_RT"]);
        assert_eq!(attached(&pair.server, "server0")?, []);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn doctor_reports_it_as_a_problem() -> Result<()> {
    let (_pair, sandbox) = host("PREEMPT_RT")?;
    let outcome = sandbox.run("doctor --json --iface server0")?;
    let report: Value = serde_json::from_str(&outcome.stdout)?;
    assert_eq!((outcome.status.code(), report["can_run"].as_bool()), (Some(1), Some(false)));
    let mut findings = report["findings"].as_array().into_iter().flatten();
    let problem = findings.find(|finding| finding["status"] == "problem");
    assert_mentions(&problem.expect("a problem")["message"].to_string(), &["PREEMPT_RT"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn other_kinds_of_preemption_are_no_obstacle() -> Result<()> {
    let (_pair, sandbox) = host("PREEMPT_DYNAMIC")?;
    sandbox.run("doctor --iface server0")?.success()?;
    assert_eq!(Agent::start_in(&sandbox, TEN_AN_HOUR)?.health()?, 200);
    Ok(())
}
