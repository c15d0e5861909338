//! A reader of the agent's output that stalls, or a disk that is full.

use limiter_testbed::Signal;

use crate::*;

const LOST: &str = r#"limiter_failures_total{cause="log_lost"}"#;

/// `redirections` are the shell's.
fn start(host: &Host, redirections: &str) -> Result<Agent> {
    // Each reload logs these in words.
    let rule = |port| format!("[[rule]]\nport = {port}\nrate = 1\nname = '{port:064}'\n");
    let rules: String = (101..164).map(rule).collect();
    host.sandbox.write(CONFIG, format!("iface = 'server0'\n{RULE}{rules}"))?;
    let mut shell = host.sandbox.command_for("sh", "-c");
    shell.arg(format!("exec {BINARY} --config {CONFIG} {redirections}"));
    Agent::start_unheard(&host.sandbox, shell)
}

fn assert_serves_and_stops(host: &Host, agent: Agent) -> Result<()> {
    host.sandbox.run("ban 10.0.1.2")?.success()?;
    assert_eq!((agent.health()?, passing(&host.pair, 0)?, passing(&host.pair, 1)?), (200, 10, 0));
    agent.stop(Signal::SIGTERM)?.success().map(drop)
}

fn reload_until_lines_are_lost(host: &Host, agent: &Agent) -> Result<()> {
    wait_until("lines to be lost", || {
        host.sandbox.run("reload")?.success()?;
        Ok(agent.metric(LOST)? > 0)
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_stalled_reader_costs_only_lines() -> Result<()> {
    let host = Host::new()?;
    host.sandbox.exec("mkfifo", "/run/log")?;
    let agent = start(&host, "1<>/run/log 2>&1")?;
    reload_until_lines_are_lost(&host, &agent)?;
    let reader = Process::spawn(host.sandbox.command_for("cat", "/run/log"))?;
    wait_until("word of the loss", || Ok(reader.stdout()?.contains("could not be written")))?;
    drop(reader);

    let lost = agent.metric(LOST)?;
    wait_until("more to be lost", || {
        Ok(host.sandbox.run("reload")?.status.success() && agent.metric(LOST)? > lost)
    })?;
    assert_serves_and_stops(&host, agent)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_full_disk_costs_only_lines() -> Result<()> {
    let host = Host::new()?;
    let agent = start(&host, ">/dev/full 2>&1")?;
    reload_until_lines_are_lost(&host, &agent)?;
    assert_serves_and_stops(&host, agent)?;
    for (args, status) in [("--iface absent0 --port 1 --rate 1", 2), ("status", 1)] {
        let mut shell = host.sandbox.command_for("sh", "-c");
        shell.arg(format!("exec {BINARY} {args} >/dev/full 2>&1"));
        assert_eq!(Process::spawn(shell)?.wait()?.status.code(), Some(status), "{args}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_control_character_in_a_rules_name_is_spelled_out_in_the_metrics() -> Result<()> {
    let host = Host::new()?;
    let agent = host.start_configured(
        "iface = 'server0'\n[[rule]]\nname = \"a\\u001b[2J\\rb\"\nport = 1\nrate = 1",
    )?;
    let page = agent.metrics()?;
    assert_mentions(&page, &[r#"rule="a\\u{1b}[2J\\rb""#]);
    assert!(page.chars().all(|character| character == '\n' || !character.is_control()));
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reload_does_not_claim_to_have_read_flags_again() -> Result<()> {
    let host = Host::new()?.with_flags("--iface server0 --port 8080 --rate 10");
    host.sandbox.write("/run/deny.txt", "192.0.2.1")?;
    for (flags, claim) in
        [("", "nothing to read again"), ("--deny @/run/deny.txt", "read the list files again")]
    {
        let agent = host.start(flags)?;
        let said = host.output("reload")?;
        assert_mentions(&said, &[claim, "takes a restart"]);
        assert!(
            !(said + &agent.stop(limiter_testbed::Signal::SIGTERM)?.stderr).contains("reloaded")
        );
    }
    Ok(())
}
