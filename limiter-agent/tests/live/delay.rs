//! Held packets arrive as they were sent, in order, once, and never early.
//!
//! How late they are depends on the machine, so the benchmark measures that.

use std::io::{Read, Write};
use std::net::{Ipv6Addr, TcpListener, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::Result;
use limiter_testbed::Family::{self, V4};
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Link, Namespace, PATIENCE, Pair, UdpSink};
use socket2::SockRef;

use crate::common::PORT;
use crate::scene::Scene;

in_every_mode!(
    a_burst_arrives_spaced_out_and_unchanged,
    connects_complete_one_at_a_time,
    a_paced_upload_arrives_whole,
    held_packets_meet_dnat_and_a_strict_reverse_path,
    a_copy_of_a_released_packet_is_judged,
);

pub const LEAKY: &str = "--algorithm leaky-bucket";

/// The scene's own sink keeps no data, so these tests take its port from it.
pub fn with_receiver(scene: Scene) -> Result<(Pair, limiter_testbed::Agent, UdpSocket)> {
    let Scene { pair, agent, sink } = scene;
    drop(sink);
    let mut receiver = None;
    // A child that another test is starting may hold the port for a moment.
    limiter_testbed::wait_until("the port", || {
        receiver = pair.server.run(|| Ok(UdpSocket::bind((Ipv6Addr::UNSPECIFIED, PORT)).ok()))?;
        Ok(receiver.is_some())
    })?;
    let receiver = receiver.expect("it was waited for");
    receiver.set_read_timeout(Some(PATIENCE))?;
    SockRef::from(&receiver).bind_device(Some(b"server0"))?;
    Ok((pair, agent, receiver))
}

fn a_burst_arrives_spaced_out_and_unchanged(mode: Mode) -> Result<()> {
    const GAP: Duration = Duration::from_millis(100);
    for (offload, size) in [("on", 33), ("off", 1400), ("on", 8900)] {
        let pair = Pair::new()?;
        pair.client.ip("link set client0 mtu 9000")?;
        pair.server.ip("link set server0 mtu 9000")?;
        pair.client.offload("client0", &format!("tx {offload}"))?;
        pair.server.offload("server0", "rx off")?;
        let (pair, agent, receiver) =
            with_receiver(Scene::on(pair, mode, &format!("{LEAKY} --rate 10 --burst 5"))?)?;
        for family in Family::BOTH {
            let sender =
                pair.client.run(|| Ok(UdpSocket::bind((pair.link.client_ip(family, 0), 0))?))?;
            let started = Instant::now();
            for number in 0..5 {
                sender.send_to(&vec![number; size], pair.link.server(family, PORT))?;
            }
            let mut buffer = vec![0; 9000];
            for number in 0..5 {
                let length = receiver.recv(&mut buffer)?;
                assert_eq!(buffer[..length], vec![number; size]);
                assert!(started.elapsed() >= GAP * number.into(), "packet {number} was early");
            }
        }
        let [passed, delayed] =
            ["passed", "delayed"].map(|verdict| agent.packets("default", verdict).unwrap());
        assert!(delayed > 0);
        assert_eq!((passed + delayed, agent.packets("default", "dropped")?), (10, 0));
    }
    Ok(())
}

fn connects_complete_one_at_a_time(mode: Mode) -> Result<()> {
    // All within the second after which a SYN is sent again.
    const GAP: Duration = Duration::from_millis(20);
    let Scene { pair, .. } =
        &Scene::new(mode, &format!("{LEAKY} --unit connections --rate 50 --burst 11"))?;
    let listener = pair.server.run(|| Ok(TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT))?))?;
    SockRef::from(&listener).set_read_timeout(Some(PATIENCE))?;
    for family in Family::BOTH {
        let sockets = (0..11).map(|_| pair.client.tcp_socket(pair.link.client_ip(family, 0)));
        let (sockets, started) = (sockets.collect::<Result<Vec<_>>>()?, Instant::now());
        for socket in &sockets {
            socket.set_nonblocking(true)?;
            // It is still in progress, or done.
            let _ = socket.connect(&pair.link.server(family, PORT).into());
        }
        for (place, socket) in (0..).zip(&sockets) {
            assert_eq!(
                listener.accept()?.1.port(),
                socket.local_addr()?.as_socket().unwrap().port()
            );
            assert!(started.elapsed() >= GAP * place, "connection {place} was early");
        }
    }
    Ok(())
}

/// In the stack these frames are merged ones.
fn a_paced_upload_arrives_whole(mode: Mode) -> Result<()> {
    let Scene { pair, agent, .. } =
        &Scene::new(mode, &format!("{LEAKY} --rate 10MB/s --burst 10MB"))?;
    let listener = pair.server.run(|| Ok(TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT))?))?;
    let upload: Vec<_> = (0..2_000_000).map(|at| (at % 251) as u8).collect();
    for family in Family::BOTH {
        let mut stream =
            pair.client.connect(pair.link.client_ip(family, 0), pair.link.server(family, PORT))?;
        let (mut accepted, mut received, started) =
            (listener.accept()?.0, vec![0; upload.len()], Instant::now());
        accepted.set_read_timeout(Some(PATIENCE))?;
        std::thread::scope(|scope| {
            scope.spawn(|| stream.write_all(&upload).unwrap());
            accepted.read_exact(&mut received)
        })?;
        assert!(received == upload && started.elapsed() > Duration::from_millis(190));
    }
    assert_eq!(agent.packets("default", "dropped")?, 0);
    assert_eq!(agent.metric(r#"limiter_failures_total{cause="held_lost"}"#)?, 0);
    Ok(())
}

fn held_packets_meet_dnat_and_a_strict_reverse_path(mode: Mode) -> Result<()> {
    let scene = Scene::new(mode, &format!("{LEAKY} --rate 50 --burst 10"))?;
    let (host, container) = (&scene.pair.server, Namespace::new()?);
    let inside = Link::connect(host, &container, 1)?.server(V4, 80);
    host.sysctl("net/ipv4/ip_forward", "1")?;
    host.sysctl("net/ipv4/conf/all/rp_filter", "1")?;
    // The checksum is then finished in software, and checked.
    host.offload("client1", "tx off")?;
    container.offload("server1", "rx off")?;
    let ruleset = format!(
        "add table ip nat
         add chain ip nat published {{ type nat hook prerouting priority dstnat; }}
         add rule ip nat published iifname server0 meta mark 0 udp dport {PORT} dnat to {inside}\n"
    );
    host.nft(&ruleset)?;
    let mut sink = UdpSink::bind(&container, 80)?;
    // Each from a port of its own, so that each must meet the rule.
    (0..10).try_for_each(|_| scene.send(V4, 0, 1))?;
    assert_eq!(sink.wait_for(10)?, 10);
    assert!(scene.agent.packets("default", "delayed")? > 0);
    Ok(())
}

fn a_copy_of_a_released_packet_is_judged(mode: Mode) -> Result<()> {
    let config = format!(
        r#"mode = "{mode}"
        rule = [
            {{ name = "pace", port = {PORT}, rate = 20, algorithm = "leaky-bucket" }},
            {{ name = "quota", port = {PORT}, rate = "5/hour" }},
        ]"#
    );
    let mut scene = Scene::configured(&config, &[])?;
    let Pair { client, link, .. } = &scene.pair;
    let sender = client.run(|| Ok(UdpSocket::bind((link.client_ip(V4, 0), 0))?))?;
    for _ in 0..2 {
        (0..5).try_for_each(|_| sender.send_to(b"the same", link.server(V4, PORT)).map(drop))?;
        assert_eq!(scene.sink.wait_for(5)?, 5);
    }
    limiter_testbed::wait_until(
        "five drops",
        || Ok(scene.agent.packets("quota", "dropped")? == 5),
    )?;
    assert_eq!((scene.agent.packets("quota", "passed")?, scene.sink.count()?), (5, 5));
    Ok(())
}
