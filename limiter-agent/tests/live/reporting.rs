//! The log, `/metrics` and `/healthz`.

use std::net::TcpListener;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use limiter_testbed::Family::V4;
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Agent, Pair, Signal, wait_until};

use crate::common::assert_mentions;
use crate::scene::Scene;

in_every_mode!(metrics_start_at_zero_and_follow_the_traffic);

fn metrics_start_at_zero_and_follow_the_traffic(mode: Mode) -> Result<()> {
    let mut scene = Scene::new(mode, "--rate 10/hour --max-keys 4096")?;
    for verdict in ["passed", "dropped", "would_refuse"] {
        assert_eq!(scene.agent.packets("default", verdict)?, 0);
    }
    scene.send(V4, 0, 25)?;
    scene.assert_totals(10, 15)?;

    let agent = &scene.agent;
    let ip_packet_bytes = 20 + 8 + 32;
    let dropped_bytes = agent.metric(r#"limiter_bytes_total{rule="default",verdict="dropped"}"#)?;
    assert_eq!(dropped_bytes, 15 * ip_packet_bytes);
    assert!(agent.metric("limiter_seen_packets_total")? >= 25);
    assert_eq!(agent.metric(&format!(r#"limiter_attached{{iface="server0",mode="{mode}"}}"#))?, 1);
    assert_eq!(agent.metric("limiter_keys_max")?, 4096);
    let client = scene.pair.link.client_ip(V4, 0).to_string();
    assert!(!agent.metrics()?.contains(&client), "a label holds a client's address");
    assert_eq!(agent.health()?, 200);
    assert_eq!(agent.get("/elsewhere")?.0, 404);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_rule_is_said_in_words_before_ready() -> Result<()> {
    let scene = Scene::new(Mode::Native, "--proto udp --rate 17/hour --burst 23")?;
    let log = scene.agent.log()?;
    let (before_ready, _) = log.rsplit_once("ready").context("no ready line")?;
    assert_mentions(before_ready, &["default", "UDP", "8080", "17", "hour", "23"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flood_is_summarised_at_most_every_ten_seconds() -> Result<()> {
    let started = Instant::now();
    let scene = Scene::new(Mode::Native, "--rate 10/hour")?;
    let at_start = scene.agent.log()?.len();
    let since_start = || anyhow::Ok(scene.agent.log()?.split_off(at_start));
    wait_until("a summary", || {
        scene.send(V4, 0, 20)?;
        Ok(since_start()?.ends_with('\n'))
    })?;
    // Long enough to catch a line for each packet, or one each second.
    for _ in 0..15 {
        scene.send(V4, 0, 100)?;
        sleep(Duration::from_millis(100));
    }

    let summaries = since_start()?;
    assert_mentions(&summaries, &["default"]);
    let most = 1 + started.elapsed().as_secs() / 10;
    assert!(summaries.lines().count() as u64 <= most, "more than {most} lines:\n{summaries}");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn metrics_can_be_moved_or_turned_off() -> Result<()> {
    let default_port_is_closed = |scene: &Scene| {
        scene.pair.server.connect(Agent::DEFAULT_METRICS.ip(), Agent::DEFAULT_METRICS).is_err()
    };
    let moved = Scene::new(Mode::Native, "--rate 10 --metrics [::1]:9000")?;
    assert_eq!(moved.agent.health()?, 200);
    assert!(default_port_is_closed(&moved));
    assert!(default_port_is_closed(&Scene::new(Mode::Native, "--rate 10 --metrics off")?));
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn when_the_default_metrics_port_is_taken_it_warns_and_carries_on() -> Result<()> {
    let pair = Pair::new()?;
    let _holder = pair.server.run(|| Ok(TcpListener::bind(Agent::DEFAULT_METRICS)?))?;
    let mut scene = Scene::on(pair, Mode::Native, "--rate 10/hour")?;
    assert_mentions(&scene.agent.log()?, &["9747", "--metrics"]);

    scene.send(V4, 0, 25)?;
    assert_eq!(scene.sink.wait_for(10)?, 10);
    assert_mentions(&scene.agent.stop(Signal::SIGTERM)?.success()?, &["10 passed, 15 dropped"]);
    Ok(())
}
