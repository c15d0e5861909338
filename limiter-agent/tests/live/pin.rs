//! `--pin` and `detach`.

use std::time::Instant;

use anyhow::Result;
use limiter_testbed::{Family::V4, Link, Signal, UdpSink, wait_until, xdp};

use crate::common::{Host, PIN, PORT, assert_mentions, failure};

fn arguments(flags: &str) -> String {
    format!("--iface server0 --port {PORT} --pin {PIN} {flags}")
}

fn new_host() -> Result<Host> {
    Ok(Host::new()?.with_flags(&arguments("")))
}

/// How many of five datagrams from the first client arrive.
fn arriving(host: &Host) -> Result<u64> {
    host.pair.arriving(V4, 0, PORT, 5)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn enforcement_and_buckets_outlive_the_agent_until_detach() -> Result<()> {
    for mode in ["native", "generic", "tc"] {
        let host = new_host()?;
        host.start(&format!("--rate 3/hour --mode {mode}"))?.stop(Signal::SIGKILL)?;
        assert_eq!(arriving(&host)?, 3, "{mode}");
        let agent = host.start("--rate 3/hour")?;
        assert_eq!((arriving(&host)?, agent.metric("limiter_keys")?), (0, 1));
        assert_eq!(agent.report("status")?["interfaces"][0]["mode"], mode);
        assert_mentions(&agent.stop(Signal::SIGTERM)?.stderr, &["stay in force"]);
        assert_eq!(arriving(&host)?, 0);

        for said in ["detached from server0", "nothing was attached"] {
            assert_mentions(&host.sandbox.run(&format!("detach --pin {PIN}"))?.success()?, &[said]);
        }
        assert_eq!(arriving(&host)?, 5);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn detach_also_stops_a_running_agent() -> Result<()> {
    let host = new_host()?;
    let agent = host.start("--rate 3/hour")?;
    host.sandbox.run(&format!("detach --pin {PIN}"))?.success()?;
    assert_eq!(arriving(&host)?, 5);
    agent.wait_for_log("the pin was detached")?;
    assert_eq!(xdp::attached(&host.pair.server, "server0")?, None);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_new_agent_applies_new_limits_and_drops_interfaces_that_it_does_not_name() -> Result<()> {
    let host = new_host()?;
    Link::connect(&host.pair.client, &host.pair.server, 1)?;
    host.start("--rate 1/day --iface server1")?.stop(Signal::SIGKILL)?;
    assert_eq!(arriving(&host)?, 1);
    let _agent = host.start("--rate 100/hour")?;
    assert_eq!(arriving(&host)?, 5);
    assert_eq!(xdp::attached(&host.pair.server, "server1")?, None);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_hundred_restarts_under_a_flood_let_nothing_extra_through() -> Result<()> {
    let host = new_host()?;
    let mut sink = UdpSink::bind(&host.pair.server, PORT)?;
    let start = |restart: u32| {
        host.start(&format!("--rate 1 --burst 50 --max-keys {}", 1000 << (restart / 4 % 3)))
    };
    start(0)?.stop(Signal::SIGKILL)?;
    let started = Instant::now();
    let (sent, ()) = host.pair.under_flood(PORT, || {
        (1..=100).try_for_each(|restart| start(restart)?.stop(Signal::SIGKILL).map(drop))
    })?;
    let (arrived, most) = (sink.count()?, 50 + started.elapsed().as_secs());
    assert!(
        (50..=most).contains(&arrived) && sent > 10 * most,
        "{arrived} of {sent}; at most {most}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_quiet_keys_bucket_is_carried_over_a_change_of_max_keys() -> Result<()> {
    let host = new_host()?;
    host.start("--rate 7/hour --max-keys 100000")?.stop(Signal::SIGKILL)?;
    assert_eq!(arriving(&host)?, 5);
    for max_keys in [100, 5000] {
        host.start(&format!("--rate 7/hour --max-keys {max_keys}"))?.stop(Signal::SIGKILL)?;
    }
    assert_eq!(arriving(&host)?, 2);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_agent_that_cannot_adopt_leaves_the_old_program_enforcing() -> Result<()> {
    let host = new_host()?;
    let first = host.start("--rate 3/hour --mode native")?;
    let attached = xdp::attached(&host.pair.server, "server0")?;
    let refusal =
        |flags: &str| failure(&host.sandbox, &arguments(&format!("--rate 1000 {flags}")), 1);
    assert_mentions(&refusal("")?, &["another agent", "--pin"]);
    first.stop(Signal::SIGKILL)?;
    assert_mentions(&refusal("--mode generic")?, &["cannot adopt", "native mode", "detach"]);

    host.sandbox.exec(
        "bpftool",
        &format!("map update pinned {PIN}/layout key 0 0 0 0 value 9 0 0 0 0 0 0 0"),
    )?;
    assert_mentions(&refusal("")?, &["cannot adopt", "layout 9"]);
    assert_eq!(xdp::attached(&host.pair.server, "server0")?, attached);
    assert_eq!(arriving(&host)?, 3);

    host.sandbox.run(&format!("detach --pin {PIN}"))?.success()?;
    wait_until("the program to go", || Ok(xdp::attached(&host.pair.server, "server0")?.is_none()))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_folder_that_is_not_on_a_bpffs_is_refused() -> Result<()> {
    let host = new_host()?;
    let refusal = failure(&host.sandbox, "--iface server0 --port 1 --rate 1 --pin /run/pin", 1)?;
    assert_mentions(&refusal, &["not on a bpffs", "mount -t bpf"]);
    assert!(!host.sandbox.host_path("/run/pin").exists());
    Ok(())
}
