//! Two CPUs flooding from one source.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use limiter_testbed::Family::V4;
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Link, PacketSender, Pair, cpus, frames};

use crate::common::PORT;
use crate::scene::{Scene, verdicts};

in_every_mode!(two_cpus_share_one_burst_exactly, two_cpus_share_one_rate);

const FROM_EACH_CPU: usize = 50_000;
const SENT: u64 = 2 * FROM_EACH_CPU as u64;

/// The burst is large, so that the CPUs race for its tokens for a good while.
fn two_cpus_share_one_burst_exactly(mode: Mode) -> Result<()> {
    let (mut scene, _) = flood(mode, "--rate 10/hour --burst 40000")?;
    scene.assert_totals(40_000, SENT - 40_000)
}

fn two_cpus_share_one_rate(mode: Mode) -> Result<()> {
    let (mut scene, elapsed) = flood(mode, "--rate 2000 --burst 100")?;
    let (passed, dropped) = verdicts(&scene.agent, SENT)?;
    assert_eq!(passed + dropped, SENT);
    let most = 100 + (2000.0 * elapsed.as_secs_f64()) as u64;
    assert!((101..=most).contains(&passed), "{passed} passed, of at most {most}");
    assert_eq!(scene.sink.wait_for(passed)?, passed);
    Ok(())
}

/// Each CPU has a link of its own, since one veth queue would make them take turns.
fn flood(mode: Mode, limit: &str) -> Result<(Scene, Duration)> {
    let cpus = cpus::available()?;
    ensure!(cpus.len() >= 2, "this test needs two CPUs");
    let pair = Pair::new()?;
    Link::connect(&pair.client, &pair.server, 1)?;
    let scene = Scene::on(pair, mode, &format!("--iface server1 {limit}"))?;
    let Pair { client, link, .. } = &scene.pair;
    let frame = frames::udp((link.client_ip(V4, 0), 1000).into(), link.server(V4, PORT), b"flood");
    let senders = [PacketSender::open(client, "client0")?, PacketSender::open(client, "client1")?];

    let start_line = Barrier::new(senders.len());
    let flood_from = |cpu, sender: &PacketSender| {
        let pinned = cpus::pin(cpu);
        start_line.wait();
        pinned.and_then(|()| sender.repeat(&frame, FROM_EACH_CPU))
    };
    let started = Instant::now();
    thread::scope(|scope| {
        let floods = [0, 1].map(|side| {
            let (cpu, sender) = (cpus[side], &senders[side]);
            scope.spawn(move || flood_from(cpu, sender))
        });
        floods.into_iter().try_for_each(|flood| flood.join().expect("a sender panicked"))
    })?;
    verdicts(&scene.agent, SENT)?;
    Ok((scene, started.elapsed()))
}
