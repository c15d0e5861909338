//! A cookie goes out before the server has had its say. What it promises must still hold.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr},
    time::Duration,
};

use anyhow::Result;
use limiter_testbed::{Connection, Family, Family::V4, path::Shape, wait_until, xdp::Mode};
use nix::sys::socket::{setsockopt, sockopt::TcpFastOpenConnect};
use socket2::{Domain, SockRef, Socket, Type};

use crate::scene::{ALWAYS, Scene, config, socket_value, with_control};

in_every_mode!(
    the_server_measures_the_true_round_trip,
    no_segment_is_larger_than_the_server_asks_for
);

fn the_server_measures_the_true_round_trip(mode: Mode) -> Result<()> {
    let shape =
        Shape { delay: Duration::from_millis(50), bits_per_second: 50_000_000, ..Shape::default() };
    with_control(mode, shape, |_, scene| {
        let Connection { mut client, mut server } = scene.connect(V4, 0)?;
        server.write_all(b"220")?;
        client.read_exact(&mut [0; 3])?;
        let shortest = socket_value(&scene.pair.server, "minrtt")?;
        assert!(shortest >= 100.0, "{shortest} ms");
        Ok(())
    })
    .map(drop)
}

fn no_segment_is_larger_than_the_server_asks_for(mode: Mode) -> Result<()> {
    with_control(mode, Shape::default(), |path, scene| {
        // The last size is smaller than the one that has been learned by then.
        for (family, size) in [(V4, 1300), (Family::V6, 1300), (V4, 1000), (Family::V6, 1240)] {
            let client = scene.pair.link.client_ip(family, 0);
            scene.pair.server.ip(&format!("route replace {client} dev server0 advmss {size}"))?;
            path.lose(move |_, segment| {
                segment.payload().len() > size && segment.destination_port() == 8080
            });
            for is_known in [false, true] {
                let connection = scene.connect(family, 0)?;
                connection.exchange(10_000)?;
                let used = socket_value(&scene.pair.client, "mss")? as usize;
                assert!(used <= size && (!is_known || used >= size - 12), "{used} for {size}");
            }
        }
        Ok(())
    })
    .map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_size_that_is_seen_before_the_challenge_begins_is_used_at_once() -> Result<()> {
    let scene = Scene::new(Mode::Tc, "rate = 1000\nchallenge = '1/hour'")?;
    drop(scene.connect(V4, 0)?);
    let _challenged = scene.connect(V4, 1)?;
    assert_eq!((scene.counts()?, socket_value(&scene.pair.client, "mss")?), ([1, 1, 2], 1460.0));
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_server_uses_nearly_the_size_that_the_client_asks_for() -> Result<()> {
    with_control(Mode::Tc, Shape { mtu: 9000, ..Shape::default() }, |_, scene| {
        for asked in [300, 400, 536, 1160, 1380, 1460, 4000, 8460, 8960] {
            let socket = scene.pair.client.tcp_socket(scene.pair.link.client_ip(V4, 0))?;
            socket.set_tcp_mss(asked)?;
            socket.connect(&scene.server(V4).into())?;
            let connection = scene.listener.accept(socket.into())?;
            connection.download(100_000)?;
            let used = SockRef::from(&connection.server).tcp_mss()?;
            assert!(used <= asked && 5 * used >= 4 * asked, "{used} for {asked}");
        }
        Ok(())
    })
    .map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_client_with_a_fast_open_cookie_from_before_is_answered() -> Result<()> {
    let path = limiter_testbed::path::Path::new(Shape::default())?;
    // Every listener takes Fast Open.
    path.pair.server.sysctl("net/ipv4/tcp_fastopen", "1027")?;
    let scene = Scene::on(path.pair.clone(), Mode::Native, "rate = 1000", "")?;
    let request = |length| {
        let socket = scene.pair.client.tcp_socket(scene.pair.link.client_ip(V4, 0))?;
        setsockopt(&socket, TcpFastOpenConnect, &true)?;
        socket.connect(&scene.server(V4).into())?;
        (&socket).write_all(&vec![7; length])?;
        let mut connection = scene.listener.accept(socket.into())?;
        connection.server.read_exact(&mut vec![0; length])?;
        connection.download(1000)
    };
    (0..3).try_for_each(|_| request(100))?;
    assert_eq!(scene.pair.client.counter("TcpExtTCPFastOpenActive")?, 2);
    scene.agent.sandbox().write(crate::common::CONFIG, config(ALWAYS))?;
    scene.agent.report("reload")?;
    [1300, 1, 2, 100, 536, 1000, 3000, 20_000].into_iter().try_for_each(request)?;
    assert!(scene.pair.client.counter("TcpExtTCPFastOpenActiveFail")? > 0);
    assert_eq!(scene.counts()?[..2], [8, 8]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_time_wait_that_ignores_resets_gives_way() -> Result<()> {
    for challenge in ["off", "always"] {
        let scene = Scene::new(Mode::Tc, &format!("rate = 1000\nchallenge = '{challenge}'"))?;
        scene.pair.server.sysctl("net/ipv4/tcp_rfc1337", "1")?;
        for _ in 0..3 {
            let socket =
                scene.pair.client.run(|| Ok(Socket::new(Domain::IPV4, Type::STREAM, None)?))?;
            socket.set_reuse_address(true)?;
            socket.bind(&SocketAddr::new(scene.pair.link.client_ip(V4, 0), 5000).into())?;
            wait_until("the port", || Ok(socket.connect(&scene.server(V4).into()).is_ok()))?;
            let Connection { client, server } = scene.listener.accept(socket.into())?;
            // The upload takes the connection's numbers past the next one's.
            let upload = Connection { client: server, server: client };
            upload.download(100_000_000)?;
            upload.client.shutdown(Shutdown::Both)?;
            assert_eq!((&upload.server).read(&mut [0])?, 0);
        }
        assert_eq!(crate::scene::failures(&scene.agent, "splice_unanswered")?, 0);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn one_client_with_a_tiny_path_does_not_slow_down_the_others_for_long() -> Result<()> {
    let scene = Scene::new(Mode::Tc, ALWAYS)?;
    scene
        .pair
        .server
        .ip(&format!("route add {} dev server0 mtu 552", scene.pair.link.client_ip(V4, 0)))?;
    drop([scene.connect(V4, 1)?, scene.connect(V4, 0)?, scene.connect(V4, 1)?]);
    let later = scene.connect(V4, 2)?;
    later.exchange(100_000)?;
    assert_eq!(SockRef::from(&later.client).tcp_mss()?, 1460);
    Ok(())
}
