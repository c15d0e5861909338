//! Which packets a rule's flags limit, and who shares a bucket.

use std::io::{Read, Write};
use std::net::{Ipv6Addr, SocketAddr, TcpListener};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use limiter_testbed::Family::{V4, V6};
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Agent, Family, Link, PacketSender, Pair, UdpSink, frames};

use crate::common::{BINARY, PORT};
use crate::scene::{Scene, verdicts};

in_every_mode!(
    an_abuser_is_limited_and_a_polite_client_loses_nothing,
    burst_sets_how_many_pass_at_once,
    a_drained_bucket_refills_at_the_rate,
    by_default_a_key_is_an_ipv4_address_or_an_ipv6_subnet,
    prefix_flags_choose_who_shares_a_bucket,
    listed_ports_share_a_bucket_and_others_are_untouched,
    a_tcp_client_over_its_limit_cannot_connect,
    proto_chooses_what_is_limited,
    a_dry_run_counts_but_refuses_nothing,
    two_interfaces_share_the_buckets,
);

fn an_abuser_is_limited_and_a_polite_client_loses_nothing(mode: Mode) -> Result<()> {
    let (abuser, polite) = (0, 2);
    let mut scene = Scene::new(mode, "--rate 10/hour")?;
    for family in Family::BOTH {
        scene.send(family, abuser, 100)?;
        scene.send(family, polite, 7)?;
    }
    scene.assert_totals(2 * 17, 2 * 90)?;
    for family in Family::BOTH {
        assert_eq!(scene.sink.count_from(scene.pair.link.client_ip(family, abuser))?, 10);
        assert_eq!(scene.sink.count_from(scene.pair.link.client_ip(family, polite))?, 7);
    }
    Ok(())
}

fn burst_sets_how_many_pass_at_once(mode: Mode) -> Result<()> {
    let mut scene = Scene::new(mode, "--rate 10/hour --burst 3")?;
    scene.send(V4, 0, 20)?;
    scene.assert_totals(3, 17)
}

fn a_drained_bucket_refills_at_the_rate(mode: Mode) -> Result<()> {
    let scene = Scene::new(mode, "--rate 10 --burst 5")?;
    let started = Instant::now();
    scene.send(V4, 0, 50)?;
    verdicts(&scene.agent, 50)?;
    sleep(Duration::from_millis(310));
    scene.send(V4, 0, 50)?;
    let (passed, _) = verdicts(&scene.agent, 100)?;

    // A slow machine only earns more tokens, so both ends hold on any.
    let most = 5 + (10.0 * started.elapsed().as_secs_f64()) as u64;
    assert!((5 + 3..=most).contains(&passed), "{passed} passed, of at most {most}");
    Ok(())
}

fn by_default_a_key_is_an_ipv4_address_or_an_ipv6_subnet(mode: Mode) -> Result<()> {
    let mut scene = Scene::new(mode, "--rate 10/hour")?;
    send_from_every_address(&scene, V4)?;
    scene.assert_totals(40, 20)?;
    send_from_every_address(&scene, V6)?;
    scene.assert_totals(40 + 20, 20 + 40)
}

fn prefix_flags_choose_who_shares_a_bucket(mode: Mode) -> Result<()> {
    let mut scene = Scene::new(mode, "--rate 10/hour --ipv4-prefix 24 --ipv6-prefix 128")?;
    send_from_every_address(&scene, V4)?;
    scene.assert_totals(20, 40)?;
    send_from_every_address(&scene, V6)?;
    scene.assert_totals(20 + 40, 40 + 20)
}

/// Fifteen datagrams from each of four addresses, which lie in two subnets.
fn send_from_every_address(scene: &Scene, family: Family) -> Result<()> {
    (0..Link::CLIENTS).try_for_each(|client| scene.send(family, client, 15))
}

fn listed_ports_share_a_bucket_and_others_are_untouched(mode: Mode) -> Result<()> {
    let pair = Pair::new()?;
    let args = format!("--iface server0 --mode {mode} --port 80,8000-8099 --rate 10/hour");
    let agent = Agent::start(BINARY, &pair.server, &args)?;
    let arrivals = [(80, 6), (8000, 4), (8099, 0), (81, 6), (7999, 6), (8100, 6)];
    for (port, each_family) in arrivals {
        let mut sink = UdpSink::bind(&pair.server, port)?;
        Family::BOTH.into_iter().try_for_each(|family| pair.send_udp(family, 0, port, 6))?;
        assert_eq!(sink.wait_for(2 * each_family)?, 2 * each_family, "port {port}");
    }
    assert_eq!(verdicts(&agent, 36)?, (20, 16));
    Ok(())
}

fn a_tcp_client_over_its_limit_cannot_connect(mode: Mode) -> Result<()> {
    for family in Family::BOTH {
        let Scene { pair, agent, .. } = Scene::new(mode, "--rate 10/hour")?;
        let listener = pair.server.run(|| Ok(TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT))?))?;
        let [abuser, polite] = [0, 2].map(|client| pair.link.client_ip(family, client));
        let server = pair.link.server(family, PORT);

        let stray_segment = frames::tcp(SocketAddr::new(abuser, 1000), server, b"");
        PacketSender::open(&pair.client, "client0")?.repeat(&stray_segment, 10)?;
        assert_eq!(verdicts(&agent, 10)?, (10, 0));
        let socket = pair.client.tcp_socket(abuser)?;
        assert!(socket.connect_timeout(&server.into(), Duration::from_millis(100)).is_err());
        assert_eq!(verdicts(&agent, 11)?.0, 10, "the SYN was dropped");

        pair.client.connect(polite, server)?.write_all(b"hello")?;
        let (mut accepted, peer) = listener.accept()?;
        let mut greeting = [0; 5];
        accepted.read_exact(&mut greeting)?;
        assert_eq!((peer.ip().to_canonical(), &greeting), (polite, b"hello"));
    }
    Ok(())
}

fn proto_chooses_what_is_limited(mode: Mode) -> Result<()> {
    for (proto, dropped, datagrams) in [("tcp", 5, 30), ("udp", 20, 10), ("both", 35, 0)] {
        let mut scene = Scene::new(mode, &format!("--rate 10/hour --proto {proto}"))?;
        let Pair { client, link, .. } = &scene.pair;
        let syn = frames::tcp_syn((link.client_ip(V4, 0), 1000).into(), link.server(V4, PORT));
        PacketSender::open(client, "client0")?.repeat(&syn, 15)?;
        scene.send(V4, 0, 30)?;
        assert_eq!(verdicts(&scene.agent, 10 + dropped)?, (10, dropped), "--proto {proto}");
        assert_eq!(scene.sink.wait_for(datagrams)?, datagrams, "--proto {proto}");
    }
    Ok(())
}

fn a_dry_run_counts_but_refuses_nothing(mode: Mode) -> Result<()> {
    let mut scene = Scene::new(mode, "--rate 10/hour --dry-run")?;
    scene.send(V4, 0, 25)?;
    assert_eq!(scene.sink.wait_for(25)?, 25);
    assert_eq!(verdicts(&scene.agent, 10)?, (10, 0));
    assert_eq!(scene.agent.packets("default", "would_refuse")?, 15);
    Ok(())
}

fn two_interfaces_share_the_buckets(mode: Mode) -> Result<()> {
    let pair = Pair::new()?;
    let second = Link::connect(&pair.client, &pair.server, 1)?;
    let mut scene = Scene::on(pair, mode, "--iface server1 --rate 10/hour")?;
    scene.send(V4, 0, 6)?;
    scene.assert_totals(6, 0)?;
    let source = scene.pair.link.client_ip(V4, 0);
    scene.pair.client.send_udp(source, second.server(V4, PORT), 6, 32)?;
    scene.assert_totals(10, 2)
}
