//! Frames that stand for several packets. veth hands them over whole, as GRO would.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv6Addr, TcpListener, UdpSocket};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Family, Namespace, Pair};
use nix::sys::socket::{setsockopt, sockopt::UdpGsoSegment};

use crate::common::PORT;
use crate::scene::{Scene, verdicts};

in_modes!([generic Generic, tc Tc] full_udp_segments_each_pay, full_tcp_segments_each_pay);

const UDP_HEADER: usize = 8;
const TCP_HEADER: usize = 20;

/// What follows the IP header in a packet that fills an MTU of 1500.
fn room(family: Family) -> usize {
    match family {
        Family::V4 => 1480,
        Family::V6 => 1460,
    }
}

fn full_udp_segments_each_pay(mode: Mode) -> Result<()> {
    Family::BOTH.into_iter().try_for_each(|family| udp(mode, family, room(family) - UDP_HEADER))
}

/// Generic mode cannot see these, since it estimates from the MTU.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn in_tc_mode_small_udp_segments_each_pay() -> Result<()> {
    Family::BOTH.into_iter().try_for_each(|family| udp(Mode::Tc, family, 100))
}

/// Sends three frames of ten segments, the last of each a byte short.
fn udp(mode: Mode, family: Family, segment: usize) -> Result<()> {
    let mut scene = Scene::new(mode, "--rate 25/hour")?;
    let Pair { client, link, .. } = &scene.pair;
    let socket = client.run(|| Ok(UdpSocket::bind((link.client_ip(family, 0), 0))?))?;
    setsockopt(&socket, UdpGsoSegment, &segment.try_into()?)?;
    for _ in 0..3 {
        socket.send_to(&vec![0; 10 * segment - 1], link.server(family, PORT))?;
    }
    // Had the segments come one by one, 25 would have passed.
    scene.assert_totals(20, 10)
}

fn full_tcp_segments_each_pay(mode: Mode) -> Result<()> {
    const HANDSHAKE: u64 = 2;
    // Few enough for the first congestion window.
    const SEGMENTS: u64 = 8;
    for family in Family::BOTH {
        let Scene { pair, agent, .. } = Scene::new(mode, "--rate 100/hour")?;
        // No options in the header, and no probe that repeats the last segment.
        pair.client.sysctl("net/ipv4/tcp_timestamps", "0")?;
        pair.client.sysctl("net/ipv4/tcp_early_retrans", "0")?;
        let listener = pair.server.run(|| Ok(TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT))?))?;
        let (from, to) = (pair.link.client_ip(family, 0), pair.link.server(family, PORT));
        let mut stream = pair.client.connect(from, to)?;
        let (mut accepted, _) = listener.accept()?;

        let mut upload = vec![0; SEGMENTS as usize * (room(family) - TCP_HEADER)];
        stream.write_all(&upload)?;
        accepted.read_exact(&mut upload)?;
        assert!(tcp_frames_received(&pair.server)? < HANDSHAKE + SEGMENTS, "nothing was merged");
        assert_eq!(verdicts(&agent, HANDSHAKE + SEGMENTS)?, (HANDSHAKE + SEGMENTS, 0));
    }
    Ok(())
}

/// The kernel's `InSegs`, which counts a merged frame once.
fn tcp_frames_received(namespace: &Namespace) -> Result<u64> {
    let counters = namespace.run(|| Ok(fs::read_to_string("/proc/thread-self/net/snmp")?))?;
    let mut rows = counters.lines().filter(|line| line.starts_with("Tcp:"));
    let (names, values) = rows.next().zip(rows.next()).context("no TCP counters")?;
    let found = names.split(' ').zip(values.split(' ')).find(|&(name, _)| name == "InSegs");
    Ok(found.context("no InSegs")?.1.parse()?)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_frame_of_more_segments_than_the_burst_passes_and_is_paid_off() -> Result<()> {
    let mut scene = Scene::new(Mode::Tc, "--rate 100 --burst 5")?;
    let Pair { client, link, .. } = &scene.pair;
    let socket = client.run(|| Ok(UdpSocket::bind((link.client_ip(Family::V4, 0), 0))?))?;
    setsockopt(&socket, UdpGsoSegment, &100)?;
    let to = link.server(Family::V4, PORT);
    for _ in 0..5 {
        socket.send_to(&[0; 600], to)?;
        sleep(Duration::from_millis(300));
    }
    scene.assert_totals(30, 0)?;

    let started = Instant::now();
    for _ in 0..500 {
        socket.send_to(&[0; 6000], to)?;
        sleep(Duration::from_millis(2));
    }
    let (passed, _) = verdicts(&scene.agent, 30 + 500 * 60)?;
    let bound = 60.0 + 100.0 * started.elapsed().as_secs_f64();
    assert!((60.0..=bound).contains(&((passed - 30) as f64)), "{passed} against {bound}");
    Ok(())
}
