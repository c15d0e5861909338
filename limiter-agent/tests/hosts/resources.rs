//! When something that the agent relies on is taken away.

use limiter_testbed::UdpSink;

use crate::*;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn its_own_device_is_repaired() -> Result<()> {
    let host = Host::new()?;
    let leaky = "[[rule]]\nname = 'default'\nport = 8080\nrate = 5\nalgorithm = 'leaky-bucket'";
    let agent = host.start_configured(&format!("iface = 'server0'\n{leaky}"))?;
    let mut sink = UdpSink::bind(&host.pair.server, 8080)?;
    for (client, (harm, repair)) in
        (0..).zip([("link delete limiter0", "had gone"), ("link set limiter0 down", "was down")])
    {
        host.pair.server.ip(harm)?;
        agent.wait_for_log(repair)?;
        let delayed = agent.packets("default", "delayed")?;
        host.pair.send_udp(V4, client, 8080, 5)?;
        sink.wait_for(5 * u64::from(client + 1))?;
        assert!(agent.packets("default", "delayed")? > delayed);
    }
    for cause in ["not_held", "held_lost"] {
        assert_eq!(agent.metric(&format!(r#"limiter_failures_total{{cause="{cause}"}}"#))?, 0);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_lack_of_descriptors_is_called_that_and_ends_nothing() -> Result<()> {
    ["server0", "server*"].into_iter().try_for_each(lack_descriptors)
}

fn lack_descriptors(iface: &str) -> Result<()> {
    let host = Host::new()?;
    let agent = host.start_configured(&format!("iface = '{iface}'\n{RULE}"))?;
    let limit =
        |most| host.sandbox.exec("prlimit", &format!("--pid {} --nofile={most}:", agent.id()));
    let mut asker = {
        limit(3)?;
        Process::spawn(host.sandbox.command("status"))?
    };
    wait_until("complaints", || Ok(agent.log()?.matches("Too many open files").count() >= 3))?;
    assert_eq!(passing(&host.pair, 0)?, 10);
    limit(1024)?;
    assert_mentions(&asker.wait()?.success()?, &["attached in tc mode"]);
    let log = agent.log()?;
    assert!(!log.contains("has gone") && !log.contains("not protected"), "{log}");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_missing_capability_is_named() -> Result<()> {
    let host = Host::new()?;
    for (dropped, missing) in
        [("-net_admin", "CAP_NET_ADMIN"), ("-perfmon,-sys_admin", "CAP_PERFMON")]
    {
        let args = format!("--bounding-set {dropped} {BINARY} --iface server0 --port 1 --rate 1");
        let said = Process::spawn(host.sandbox.command_for("setpriv", &args))?.wait()?.stderr;
        assert!(said.contains(missing) && said.matches("CAP_").count() == 1, "{said}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_soft_limit_of_files_leaves_no_interface_bare() -> Result<()> {
    let host = Host::new()?;
    let add = |number| format!("link add many{number} up type veth peer name peer{number}\n");
    host.pair.server.ip(&String::from_iter((0..150).map(add)))?;
    let args = format!("--nofile=128: {BINARY} --iface many* --port 8080 --rate 10");
    let agent = Agent::start_unheard(&host.sandbox, host.sandbox.command_for("prlimit", &args))?;
    assert_eq!(host.output("status")?.matches("attached in").count(), 150);
    assert_eq!(agent.health()?, 200);
    Ok(())
}
