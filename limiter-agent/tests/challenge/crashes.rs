//! Spliced connections when the agent is killed and has no pin.

use anyhow::Result;
use limiter_testbed::{Agent, Family, Listener, Sandbox, Signal, xdp::Mode};

use crate::agents::egress_programs;
use crate::common::{BINARY, CONFIG, Host, PORT};
use crate::scene::{self, ALWAYS, SOME_BYTES, pair};

/// As in the packaged unit.
const FEW_CAPABILITIES: &str = "--bounding-set -all,+bpf,+perfmon,+net_admin,+dac_override";

fn assert_go_on(sandbox: &Sandbox, pair: &limiter_testbed::Pair, wrapper: &str) -> Result<()> {
    let listener = Listener::bind(&pair.server, PORT)?;
    let start = |rule| {
        sandbox.write(CONFIG, scene::config(rule))?;
        let args = format!("{wrapper} {BINARY} --iface server0 --config {CONFIG}");
        Agent::start_unheard(sandbox, sandbox.command_for("setpriv", &args))
    };
    let mut connections = Vec::new();
    for family in Family::BOTH {
        let agent = start(ALWAYS)?;
        connections.push(listener.connect(
            &pair.client,
            pair.link.client_ip(family, 0),
            pair.link.server(family, PORT),
        )?);
        connections.iter().try_for_each(|connection| connection.exchange(SOME_BYTES))?;
        agent.stop(Signal::SIGKILL)?;
    }
    assert!(
        !sandbox.run("--iface server0 --port 1 --rate 1 --metrics 192.0.2.1:1")?.status.success()
    );
    let agent = start("rate = 5")?;
    connections.iter().try_for_each(|connection| connection.exchange(SOME_BYTES))?;

    agent.stop(Signal::SIGTERM)?.success()?;
    connections.iter().try_for_each(|connection| connection.assert_reset())?;
    assert_eq!(
        (egress_programs(pair)?, &*sandbox.exec("find", "/sys/fs/bpf -path */limiter*")?),
        (0, "")
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn they_go_on_under_the_next_agent_with_no_bpffs() -> Result<()> {
    let pair = pair()?;
    assert_go_on(&Sandbox::new(BINARY, &pair.server)?, &pair, "")
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn they_go_on_under_the_next_agent_with_few_capabilities() -> Result<()> {
    let host = Host::on(pair()?)?;
    assert_go_on(&host.sandbox, &host.pair, FEW_CAPABILITIES)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_second_agent_leaves_a_running_ones_connections_alone() -> Result<()> {
    let scene = scene::Scene::new(Mode::Tc, ALWAYS)?;
    let connection = scene.connect(Family::V4, 0)?;
    let second = Agent::start(
        BINARY,
        &scene.pair.server,
        "--iface server0 --port 1 --rate 1 --metrics off",
    )?;
    connection.exchange(SOME_BYTES)?;
    second.stop(Signal::SIGTERM)?.success()?;
    connection.exchange(SOME_BYTES)
}
