//! `max_keys = "auto"` at its real size, and `per_network` through the binary.

use std::net::{Ipv4Addr, Ipv6Addr};

use limiter_testbed::{Family::V6, PacketSender, Signal, frames, xdp::Mode};

use crate::*;

const FIRST_SIZE: u64 = 262_144;
const SOURCES: u32 = 600_000;
const PINNED: &str = "--port 8080 --rate 3/hour --pin /sys/fs/bpf/limiter";

/// The frames pass the limiter, and are then discarded as another host's. So they come as fast as they can.
fn fast_host() -> Result<Host> {
    let host = Host::new()?.in_mode(Mode::Generic);
    host.pair.server.ip("link set server0 address 02:00:00:00:00:ff")?;
    Ok(host)
}

fn passed(agent: &Agent) -> Result<u64> {
    agent.packets("default", "passed")
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn sources_that_take_turns_stay_limited_by_a_table_that_grows_and_is_adopted() -> Result<()> {
    let host = fast_host()?;
    let frame = |number| {
        frames::udp(
            (Ipv4Addr::from_bits(11 << 24 | number), 9).into(),
            host.pair.link.server(V4, 8080),
            &[],
        )
    };
    let (round, sender) = (
        Vec::from_iter((0..SOURCES).map(frame)),
        PacketSender::open(&host.pair.client, "client0")?,
    );
    let agent = host.start(PINNED)?;
    assert_eq!(agent.metric("limiter_keys_max")?, FIRST_SIZE);
    (0..8).try_for_each(|_| sender.send(&round))?;
    let bound = 3 * u64::from(SOURCES);
    println!("{} passed, and the bound is {bound}", passed(&agent)?);
    assert!((bound..=bound * 12 / 10).contains(&passed(&agent)?), "{}", agent.log()?);
    assert_eq!(agent.metric("limiter_keys")?, u64::from(SOURCES));
    assert!(!agent.log()?.contains("is full"), "{}", agent.log()?);
    agent.stop(Signal::SIGKILL)?;

    for size in ["auto", "1000000", "auto"] {
        let agent = host.start(&format!("{PINNED} --max-keys {size}"))?;
        sender.send(&round)?;
        assert_eq!(
            (passed(&agent)?, agent.metric("limiter_keys")?),
            (0, u64::from(SOURCES)),
            "{size}"
        );
        agent.stop(Signal::SIGTERM)?.success()?;
    }
    host.output("detach --pin /sys/fs/bpf/limiter")?;
    assert!(!host.sandbox.exec("ls", "/sys/fs/bpf")?.contains("limiter"));
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn one_ipv6_network_is_not_65536_clients_and_stays_limited_over_a_restart() -> Result<()> {
    let host = fast_host()?;
    let source = |subnet| Ipv6Addr::new(0x2001, 0xdb8, 7, subnet, 0, 0, 0, 1);
    let frame =
        |subnet| frames::udp((source(subnet), 9).into(), host.pair.link.server(V6, 8080), &[]);
    let (round, sender) = (
        Vec::from_iter((0..=u16::MAX).map(frame)),
        PacketSender::open(&host.pair.client, "client0")?,
    );
    let flags = PINNED.replace("3/hour", "3/30day");
    for expected in [768, 0] {
        let agent = host.start(&flags)?;
        (0..3).try_for_each(|_| sender.send(&round))?;
        assert_eq!(passed(&agent)?, expected);
        assert_mentions(
            &host.output("explain 2001:db8:7:ffff::1")?,
            &["its network 2001:db8:7::/48 is over"],
        );
        agent.stop(Signal::SIGTERM)?.success()?;
    }
    Ok(())
}
