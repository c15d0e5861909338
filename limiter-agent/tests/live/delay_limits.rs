//! A leaky bucket whose queue is full, or whose agent is stopping, late or dead.

use std::net::UdpSocket;

use anyhow::Result;
use limiter_testbed::Family::V4;
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Agent, Sandbox, Signal, UdpSink, wait_until};

use crate::common::{BINARY, CONFIG, Host, PORT, assert_mentions, failure};
use crate::delay::{LEAKY, with_receiver};
use crate::scene::Scene;

in_every_mode!(sigterm_delivers_what_is_held);

fn sigterm_delivers_what_is_held(mode: Mode) -> Result<()> {
    let mut scene = Scene::new(mode, &format!("{LEAKY} --rate 11/hour"))?;
    scene.send(V4, 0, 25)?;
    wait_until("14 drops", || Ok(scene.agent.packets("default", "dropped")? == 14))?;
    assert_eq!(scene.sink.count()?, 1);
    let totals = scene.agent.stop(Signal::SIGTERM)?.success()?;
    assert_eq!(totals, "default: 1 passed, 10 delayed, 14 dropped\n");
    assert_eq!(scene.sink.wait_for(11)?, 11);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_full_queue_refuses_and_says_so() -> Result<()> {
    const FRAME: u64 = 1442;
    const FITS: u64 = (32u64 << 20).div_ceil(FRAME + 128);
    let Scene { pair, agent, .. } =
        &Scene::new(Mode::Native, &format!("{LEAKY} --rate 1/hour --burst 30000"))?;
    let count = |verdict| agent.packets("default", verdict);
    for lot in 1..=25 {
        pair.client.send_udp(pair.link.client_ip(V4, 0), pair.link.server(V4, PORT), 1000, 1400)?;
        wait_until("the lot", || {
            Ok(count("passed")? + count("delayed")? + count("dropped")? == lot * 1000)
        })?;
    }
    assert_eq!((count("delayed")?, count("dropped")?), (FITS, 25_000 - 1 - FITS));
    assert_eq!(agent.metric(r#"limiter_failures_total{cause="queue_full"}"#)?, count("dropped")?);
    // A key that need not wait is still served.
    pair.send_udp(V4, 1, PORT, 1)?;
    wait_until("another key's packet", || Ok(count("passed")? == 2))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_late_agent_keeps_a_key_in_order() -> Result<()> {
    let (pair, mut agent, receiver) =
        with_receiver(Scene::new(Mode::Native, &format!("{LEAKY} --rate 200"))?)?;
    let sender = pair.client.run(|| Ok(UdpSocket::bind((pair.link.client_ip(V4, 0), 0))?))?;
    let send = |number| sender.send_to(&[number], pair.link.server(V4, PORT)).map(drop);
    agent.signal(Signal::SIGSTOP)?;
    (0..3).try_for_each(send)?;
    // The bucket is full again, so the next packet owes no wait of its own.
    std::thread::sleep(std::time::Duration::from_millis(30));
    send(3)?;
    agent.signal(Signal::SIGCONT)?;
    for number in 0..4 {
        let mut byte = [0];
        receiver.recv(&mut byte)?;
        assert_eq!(byte, [number]);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn pinned_without_an_agent_it_is_a_token_bucket() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    let mut sink = UdpSink::bind(&pair.server, PORT)?;
    let flags =
        format!("--iface server0 --port {PORT} {LEAKY} --rate 11/hour --pin /sys/fs/bpf/limiter");
    Agent::start_in(&sandbox, &flags)?.stop(Signal::SIGKILL)?;
    pair.send_udp(V4, 0, PORT, 25)?;
    assert_eq!(sink.wait_for(11)?, 11);

    let agent = Agent::start_in(&sandbox, &flags)?;
    pair.send_udp(V4, 1, PORT, 3)?;
    wait_until("two delays", || Ok(agent.packets("default", "delayed")? == 2))?;
    assert_eq!(sink.count()?, 12);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reload_can_begin_and_end_delays() -> Result<()> {
    let config =
        |rule| format!("mode = 'generic'\n[[rule]]\nname = 'default'\nport = {PORT}\n{rule}");
    let mut scene = Scene::configured(&config("rate = 10"), &[])?;
    let sandbox = scene.agent.sandbox().clone();
    let reload = |rule| {
        sandbox.write(CONFIG, config(rule))?;
        sandbox.run("reload")?.success()
    };
    reload("rate = 2\nburst = 4\nalgorithm = 'leaky-bucket'")?;
    scene.send(V4, 0, 4)?;
    // What is held has paid, and does not meet the new rule.
    reload("rate = '1/day'")?;
    assert_eq!(scene.sink.wait_for(4)?, 4);
    assert_eq!(scene.agent.packets("default", "dropped")?, 0);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn loopback_is_refused() -> Result<()> {
    let sandbox = Sandbox::new(BINARY, &limiter_testbed::Namespace::new()?)?;
    let message = failure(&sandbox, &format!("--iface lo --port 80 --rate 1 {LEAKY}"), 2)?;
    assert_mentions(&message, &["loopback", "token bucket"]);
    Ok(())
}
