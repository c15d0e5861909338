//! Interfaces that come late, match a pattern, or change with a reload.

use limiter_testbed::{
    Signal,
    xdp::{self, Mode, Program},
};

use crate::*;

in_every_mode!(a_reload_changes_the_interfaces_and_the_pin_follows);

fn protected(agent: &Agent) -> Result<String> {
    let status = agent.report("status")?;
    let all = status["interfaces"].as_array().into_iter().flatten();
    let names = all.filter(|it| it["attached"] == true).filter_map(|it| it["name"].as_str());
    Ok(names.collect::<Vec<_>>().join(" "))
}

fn wait_for_protected(agent: &Agent, names: &str) -> Result<()> {
    wait_until(&format!("{names:?} to be protected"), || Ok(protected(agent)? == names))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_late_interface_is_awaited_while_the_others_are_protected() -> Result<()> {
    let host = Host::new()?;
    let refused = host.sandbox.run("--iface server0,server1 --port 8080 --rate 10")?;
    assert_eq!(refused.status.code(), Some(2));
    assert_mentions(&refused.stderr, &["server1", "wait_for_iface"]);

    let config = format!("iface = ['server0', 'server1']\nwait_for_iface = true\n{RULE}");
    let agent = host.start_configured(&config)?;
    assert_mentions(&agent.log()?, &["WARN", "server1 is not protected"]);
    assert_eq!((agent.health()?, passing(&host.pair, 0)?), (503, 10));
    assert_eq!(agent.metric(r#"limiter_attached{iface="server1",mode="auto"}"#)?, 0);
    assert_mentions(&host.reload(&config)?.success()?, &["warning: server1 is not protected"]);

    let late = host.plug(1)?;
    wait_for_health(&agent, 200)?;
    assert_eq!(passing(&late, 0)?, 10);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_pattern_follows_its_interfaces_as_they_come_and_go() -> Result<()> {
    let host = Host::new()?;
    let (server, agent) = (
        &host.pair.server,
        host.start_configured(&format!("iface = 'wan*'\npin = '/sys/fs/bpf/p'\n{RULE}"))?,
    );
    assert_eq!((agent.health()?, passing(&host.pair, 0)?), (503, 25));

    let second = host.plug(1)?;
    server.ip("link set server0 name wan0\nlink set server1 name wan1")?;
    wait_for_protected(&agent, "wan0 wan1")?;
    assert_eq!((agent.health()?, passing(&host.pair, 0)?, passing(&second, 0)?), (200, 10, 10));

    let program = xdp::attached(server, "wan1")?;
    server.ip("link set wan1 name wan7")?;
    wait_for_protected(&agent, "wan0 wan7")?;
    assert_eq!((xdp::attached(server, "wan7")?, passing(&second, 1)?), (program, 10));

    server.ip("link set wan7 name lan7")?;
    wait_until("lan7 to be let go", || Ok(xdp::attached(server, "lan7")?.is_none()))?;
    wait_for_health(&agent, 200)?;
    server.ip("link delete wan0")?;
    wait_until("the pattern to be awaited", || Ok(agent.get("/healthz")?.1.contains("wan*")))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_pattern_leaves_out_what_would_do_harm() -> Result<()> {
    let host = Host::new()?;
    host.pair.server.ip("link add br0 type bridge\nlink set server0 master br0")?;
    let agent = host
        .start_configured(&format!("iface = '[bls][rloie]*'\n{RULE}algorithm = 'leaky-bucket'"))?;
    host.plug(1)?;
    wait_for_protected(&agent, "server0 server1")?;
    assert_mentions(&host.pair.server.ip("link show")?, &["limiter0"]);
    Ok(())
}

fn a_reload_changes_the_interfaces_and_the_pin_follows(mode: Mode) -> Result<()> {
    let host = Host::new()?;
    let config =
        |ifaces| format!("iface = '{ifaces}'\nmode = '{mode}'\npin = '/sys/fs/bpf/p'\n{RULE}");
    let (first, second, agent) =
        (&host.pair, &host.plug(1)?, host.start_configured(&config("server0"))?);
    assert_eq!((passing(first, 0)?, passing(second, 0)?), (10, 25));
    host.reload(&config("server0,server1"))?.success()?;
    assert_eq!((passing(first, 0)?, passing(second, 0)?), (0, 10));
    host.reload(&config("server1"))?.success()?;
    assert_eq!((protected(&agent)?, agent.health()?), ("server1".into(), 200));
    agent.stop(Signal::SIGKILL)?;
    assert_eq!((passing(first, 0)?, passing(second, 0)?), (25, 0));
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reload_that_cannot_have_one_interface_changes_none() -> Result<()> {
    let host = Host::new()?;
    let (second, _third) = (host.plug(1)?, host.plug(2)?);
    let _theirs = Program::pass_all()?.attach(&host.pair.server, "server2", Mode::Native)?;
    let agent = host.start_configured(&format!("iface = 'server0'\nmode = 'native'\n{RULE}"))?;
    for (ifaces, status) in [("server1,server2", 1), ("server1,absent0", 2), ("", 2)] {
        let outcome =
            host.reload(&format!("iface = '{ifaces}'\nmode = 'native'\n{RULE}burst = 3"))?;
        assert_eq!(outcome.status.code(), Some(status), "{outcome:?}");
        assert_eq!((protected(&agent)?, passing(&second, 0)?), ("server0".into(), 25));
    }
    assert_eq!((agent.health()?, passing(&host.pair, 0)?), (200, 10));
    Ok(())
}

/// Some drivers reset the link for a swap.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reload_keeps_the_program_unless_the_policy_changes() -> Result<()> {
    let (host, config) = (Host::new()?, format!("mode = 'native'\ndeny = '@deny.txt'\n{RULE}"));
    let program = || xdp::attached(&host.pair.server, "server0");
    host.sandbox.write("/run/deny.txt", "192.0.2.7\n")?;
    let (_second, _agent) =
        (host.plug(1)?, host.start_configured(&format!("iface = 'server0'\n{config}"))?);
    let first = program()?;
    host.sandbox.write("/run/deny.txt", "# fetched again\n192.0.2.7\n")?;
    host.reload(&format!("iface = 'server*'\n{config}"))?.success()?;
    assert_eq!(program()?, first);
    host.sandbox.write("/run/deny.txt", "10.0.1.1\n")?;
    host.sandbox.run("reload")?.success()?;
    assert_ne!(program()?, first);
    assert_eq!(passing(&host.pair, 0)?, 0);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_pin_in_generic_mode_is_adopted_as_it_is() -> Result<()> {
    let (host, config) =
        (Host::new()?, format!("iface = 'server0'\npin = '/sys/fs/bpf/p'\n{RULE}"));
    let first = host.start_configured(&format!("mode = 'generic'\n{config}"))?;
    assert_eq!(passing(&host.pair, 0)?, 10);
    first.stop(Signal::SIGTERM)?;
    let second = host.start_configured(&config)?;
    assert_eq!(second.metric(r#"limiter_attached{iface="server0",mode="generic"}"#)?, 1);
    assert_eq!(passing(&host.pair, 0)?, 0);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_misspelt_name_does_not_end_protection() -> Result<()> {
    let host = Host::new()?;
    let config =
        |iface| format!("iface = '{iface}'\nwait_for_iface = true\npin = '/sys/fs/bpf/p'\n{RULE}");
    let agent = host.start_configured(&config("server0"))?;
    assert_mentions(
        &host.reload(&config("sevrer0"))?.stderr,
        &["sevrer0", "server0 would lose", "--force"],
    );
    agent.stop(Signal::SIGTERM)?;
    assert_eq!(host.sandbox.run(&format!("--config {CONFIG}"))?.status.code(), Some(2));
    assert_eq!(passing(&host.pair, 0)?, 10);

    let _agent = host.start_configured(&config("server0"))?;
    host.sandbox.write(CONFIG, config("server1"))?;
    host.sandbox.run("reload --force")?.success()?;
    assert_eq!(passing(&host.pair, 0)?, 25);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_bridge_stays_protected_unless_all_of_its_members_are() -> Result<()> {
    let host = Host::new()?;
    host.pair.server.ip("link add br0 type bridge\nlink set server0 master br0")?;
    host.plug(1)?;
    let agent = host.start_configured(&format!("iface = ['br*', '*1']\n{RULE}"))?;
    assert_eq!(protected(&agent)?, "br0 server1");
    host.pair.server.ip("link set server1 master br0")?;
    wait_for_protected(&agent, "br0")
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_start_takes_what_it_can_of_a_pattern_and_adopts_under_a_new_name() -> Result<()> {
    let host = Host::new()?;
    host.pair.server.ip("link add server9 type bridge")?;
    let config = format!("iface = 'server*'\nmode = 'native'\npin = '/sys/fs/bpf/p'\n{RULE}");
    let agent = host.start_configured(&config)?;
    assert_eq!((agent.health()?, passing(&host.pair, 0)?), (503, 10));
    agent.stop(Signal::SIGTERM)?;
    host.pair.server.ip("link set server0 name server5\nlink delete server9")?;
    let agent = host.start_configured(&config)?;
    assert_eq!((protected(&agent)?, passing(&host.pair, 0)?), ("server5".into(), 0));
    Ok(())
}
