//! What traffic costs Redis and the agent.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use limiter_testbed::{Fleet, PacketSender, Signal, frames};

use crate::scene::{Scene, TEN};

const SENT: &str = "limiter_redis_reports_total{result=\"sent\"}";

/// Sends the first node `repeats` packets from each of `sources` addresses.
fn forge(fleet: &Fleet, sources: u32, repeats: usize) -> Result<()> {
    let sender = PacketSender::open(&fleet.hub, &fleet.nodes[0].link.client_iface)?;
    let frame = |number| {
        let source = SocketAddr::from((Ipv4Addr::from(0x0b00_0000 + number), 4000));
        std::iter::repeat_n(frames::udp(source, fleet.address_of(0), b""), repeats)
    };
    (0..sources).step_by(1000).try_for_each(|first| {
        sender.send(&(first..sources.min(first + 1000)).flat_map(frame).collect::<Vec<_>>())
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn reports_grow_with_keys_and_not_with_packets() -> Result<()> {
    let scene = Scene::new("--port 8080 --cluster --rate 100000/hour")?;
    let started = std::time::Instant::now();
    forge(&scene.fleet, 2, 150_000)?;
    let rounds = started.elapsed().as_millis() as u64 / 20 + 2;
    scene.wait_until_synced()?;
    let reports = scene.agents[0].metric(SENT)?;
    assert!((2..=2 * rounds).contains(&reports), "{reports} reports in {rounds} rounds");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_million_forged_sources_overwhelm_nothing() -> Result<()> {
    let mut scene = Scene::new(&format!("{TEN} --max-keys 20000"))?;
    assert_eq!(scene.burst(1, 0, 10)?, 10);
    forge(&scene.fleet, 1_000_000, 1)?;
    scene.wait_until_synced()?;
    let stored: u64 = scene.redis.ask("dbsize")?.parse()?;
    assert!((9000..12_000).contains(&stored), "{stored}");
    assert!(scene.agents[0].metric("limiter_redis_reports_total{result=\"skipped\"}")? > 0);
    assert!(scene.agents[0].resident_bytes()? < 64 << 20);
    assert!(!scene.agents[0].log()?.contains("Redis is down"));
    scene.fleet.arrived(1)?;
    assert_eq!(scene.burst(1, 1, 10)?, 0);
    scene.assert_shared(2)?;
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_outage_builds_no_backlog() -> Result<()> {
    let mut scene = Scene::new(&format!("{TEN} --max-keys 5000"))?;
    scene.redis.signal(Signal::SIGSTOP)?;
    scene.wait_for_redis(false)?;
    forge(&scene.fleet, 200_000, 2)?;
    assert!(scene.agents[0].resident_bytes()? < 64 << 20);
    scene.fleet.arrived(1)?;
    scene.redis.signal(Signal::SIGCONT)?;
    scene.wait_until_synced()?;
    scene.assert_shared(1)?;
    let reports = scene.agents[0].metric(SENT)?;
    assert!(reports < 10_000, "{reports} reports on a table of 5000");
    Ok(())
}
