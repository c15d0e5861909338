//! Bans and allowances, and how they are kept.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use limiter_testbed::{
    Agent,
    Family::{V4, V6},
    Process, Signal, UdpSink, wait_until,
    xdp::Mode,
};

use crate::common::{BINARY, Host, PORT, assert_mentions, failure};
use crate::scene::{Scene, TEN_AN_HOUR};

const FILE: &str = "/var/lib/limiter/lists.jsonl";
const BANNED: &str = "limiter_list_packets_total{list=\"ban\"}";

fn bans(agent: &Agent) -> Result<Vec<String>> {
    let list = agent.report("list")?;
    Ok(list["bans"]
        .as_array()
        .unwrap()
        .iter()
        .map(|ban| ban["prefix"].as_str().unwrap().into())
        .collect())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_ban_covers_every_port_and_survives_reload_and_sigkill() -> Result<()> {
    let Scene { pair, agent, .. } = Scene::new(Mode::Native, "--rate 1/hour")?;
    let (sandbox, mut sink) = (agent.sandbox().clone(), UdpSink::bind(&pair.server, 9)?);
    let send_from_all = || {
        [V4, V6].iter().try_for_each(|&family| {
            (0..4).try_for_each(|client| pair.send_udp(family, client, 9, 1))
        })
    };
    for command in
        ["ban 10.0.1.9/24", "ban 10.0.1.0/24", "allow 10.0.1.2", "ban fd00:0:0:2::1", "reload"]
    {
        agent.report(command)?;
    }
    send_from_all()?;
    assert_eq!((sink.wait_for(6)?, agent.metric(BANNED)?), (6, 2));

    agent.stop(Signal::SIGKILL)?;
    let agent = Agent::start_in(&sandbox, TEN_AN_HOUR)?;
    send_from_all()?;
    assert_eq!((sink.wait_for(12)?, agent.metric(BANNED)?), (12, 2));

    for command in
        ["unallow 10.0.1.2", "unban 10.0.1.0/24", "unban 10.0.1.0/24", "unban fd00:0:0:2::1"]
    {
        agent.report(command)?;
    }
    send_from_all()?;
    assert_eq!(sink.wait_for(20)?, 20);
    assert_eq!(sandbox.run("list")?.success()?, "no bans or allowances\n");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_kernel_ends_a_timed_ban_and_still_sees_the_wider_one() -> Result<()> {
    let mut scene = Scene::new(Mode::Native, "--rate 1000")?;
    let lasts = Duration::from_secs(2);
    let started = Instant::now();
    for command in ["ban 10.0.1.0/24", "ban 10.0.1.1 --for 2s", "ban 10.0.2.1 --for 2s"] {
        scene.agent.report(command)?;
    }
    scene.agent.signal(Signal::SIGSTOP)?;
    wait_until("the ban to end", || {
        [0, 2].into_iter().try_for_each(|client| scene.send(V4, client, 1))?;
        Ok(scene.sink.count()? > 0)
    })?;
    assert!(started.elapsed() >= lasts);
    assert_eq!(scene.sink.count_from(scene.pair.link.client_ip(V4, 0))?, 0);
    scene.agent.signal(Signal::SIGCONT)?;
    assert_eq!(bans(&scene.agent)?, ["10.0.1.0/24"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_allowed_address_and_ones_own_ssh_client_are_guarded() -> Result<()> {
    let Scene { agent, pair: _pair, .. } =
        Scene::new(Mode::Native, "--rate 1 --allow 192.0.2.0/24")?;
    let sandbox = agent.sandbox();
    agent.report("allow 2001:db8::/32 --for 1hour")?;
    for address in ["192.0.2.5", "2001:db8::1"] {
        assert_mentions(&failure(sandbox, &format!("ban {address}"), 1)?, &["is allowed"]);
    }
    assert_mentions(&failure(sandbox, "ban 10.0.0.256", 2)?, &["not an address"]);

    let as_sudo_would = |flags: &str| {
        let mut shell = sandbox.command_for("sh", "-c");
        shell.arg(format!("env -i {BINARY} ban 198.51.100.0/24 {flags}; exit $?"));
        shell.env("SSH_CONNECTION", "198.51.100.7 50000 10.0.0.1 22");
        Process::spawn(shell)?.wait()
    };
    assert_mentions(&as_sudo_would("")?.stderr, &["SSH", "--force"]);
    assert_eq!(bans(&agent)?.len(), 0);
    as_sudo_would("--force")?.success()?;
    assert_eq!(bans(&agent)?, ["198.51.100.0/24"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn every_acknowledged_ban_survives_sigkill_at_any_moment() -> Result<()> {
    let Host { pair: _pair, sandbox, .. } = Host::new()?;
    let mut acknowledged = Vec::new();
    for round in 0..8 {
        let agent = Agent::start_in(&sandbox, TEN_AN_HOUR)?;
        thread::scope(|scope| {
            scope.spawn(|| {
                let prefixes = (0..250).map(|host| format!("11.0.{round}.{host}/32"));
                acknowledged.extend(prefixes.take_while(|prefix| {
                    sandbox.run(&format!("ban {prefix}")).unwrap().status.success()
                }));
            });
            thread::sleep(Duration::from_millis(100 + 7 * round));
            agent.stop(Signal::SIGKILL)
        })?;
    }
    let kept = bans(&Agent::start_in(&sandbox, TEN_AN_HOUR)?)?;
    assert!(!acknowledged.is_empty() && acknowledged.iter().all(|prefix| kept.contains(prefix)));
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_full_disk_is_an_error_that_loses_nothing() -> Result<()> {
    let Host { pair: _pair, sandbox, .. } = Host::new()?;
    sandbox.exec("mount", "-t tmpfs -o size=4k tmpfs /var/lib")?;
    let agent = Agent::start_in(&sandbox, TEN_AN_HOUR)?;
    let stored =
        (0..200).take_while(|host| agent.report(&format!("ban 11.0.0.{host}")).is_ok()).count();
    assert_mentions(
        &failure(&sandbox, "ban 10.0.100.100", 1)?,
        &["No space left", FILE, "nothing was changed"],
    );
    assert_eq!(bans(&agent)?.len(), stored);
    agent.stop(Signal::SIGKILL)?;
    assert_eq!(bans(&Agent::start_in(&sandbox, TEN_AN_HOUR)?)?.len(), stored);
    assert!(stored > 40);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_damaged_file_is_named_and_kept() -> Result<()> {
    let Scene { agent, pair: _pair, .. } = Scene::new(Mode::Native, "--rate 1")?;
    let sandbox = agent.sandbox().clone();
    ["ban 11.0.0.1", "ban 11.0.0.2"]
        .iter()
        .try_for_each(|command| agent.report(command).map(drop))?;
    agent.stop(Signal::SIGTERM)?;
    let damaged = fs::read_to_string(sandbox.host_path(FILE))?.replace("11.0.0.1", "11.0\0\0.1");
    sandbox.write(FILE, &damaged)?;
    let refusal = failure(&sandbox, &format!("--iface server0 --port {PORT} --rate 1"), 1)?;
    assert_mentions(&refusal, &[FILE, "line 2"]);
    assert_eq!(fs::read_to_string(sandbox.host_path(FILE))?, damaged);
    Ok(())
}
