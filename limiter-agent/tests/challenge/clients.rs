//! A real client connects at its first attempt, and notices nothing.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr},
};

use anyhow::Result;
use limiter_testbed::{Connection, Family, Family::V4, PATIENCE, Pair, wait_until, xdp::Mode};
use socket2::{Domain, SockRef, Socket, Type};

use crate::scene::{ALWAYS, SOME_BYTES, Scene, pair};

in_every_mode!(
    a_client_connects_at_once,
    a_source_port_is_used_again,
    a_lost_packet_of_the_handshake_is_made_good
);

fn a_client_connects_at_once(mode: Mode) -> Result<()> {
    let offloading = Pair::new()?;
    offloading.client.offload("client0", "gro on")?;
    for pair in [pair()?, offloading] {
        let scene = Scene::on(pair, mode, ALWAYS, "")?;
        for family in Family::BOTH {
            let Connection { mut client, mut server } = scene.connect(family, 0)?;
            assert_eq!(server.peer_addr()?.ip().to_canonical(), client.local_addr()?.ip());
            // The server speaks first.
            server.write_all(b"220 hello")?;
            server.shutdown(Shutdown::Write)?;
            let mut greeting = String::new();
            client.read_to_string(&mut greeting)?;
            assert_eq!(greeting, "220 hello");
            scene.connect(family, 0)?.exchange(SOME_BYTES)?;
        }
        assert_eq!(scene.counts()?, [4, 4, 4]);
        assert_eq!(scene.pair.client.counter("TcpExtTCPSynRetrans")?, 0);
        for end in [&scene.pair.client, &scene.pair.server] {
            assert_eq!(end.counter("TcpInCsumErrors")?, 0);
        }
    }
    Ok(())
}

fn connect_from_one_port(scene: &Scene) -> Result<Connection> {
    let socket = scene.pair.client.run(|| Ok(Socket::new(Domain::IPV4, Type::STREAM, None)?))?;
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::new(scene.pair.link.client_ip(V4, 0), 5000).into())?;
    socket.set_read_timeout(Some(PATIENCE))?;
    // A child that another test is starting holds every socket for a moment, even a dropped one.
    wait_until("the port", || Ok(socket.connect(&scene.server(V4).into()).is_ok()))?;
    scene.listener.accept(socket.into())
}

fn a_source_port_is_used_again(mode: Mode) -> Result<()> {
    let scene = Scene::new(mode, ALWAYS)?;
    let abort = |connection: &Connection| {
        SockRef::from(&connection.client).set_linger(Some(Default::default()))
    };

    // The server closes first, and so is in TIME-WAIT. After a large upload, the next connection's
    // numbers are behind this one's.
    for length in [1, 20_000_000] {
        let Connection { mut client, server } = {
            let connection = connect_from_one_port(&scene)?;
            connection.exchange(length)?;
            connection
        };
        server.shutdown(Shutdown::Both)?;
        assert_eq!(client.read(&mut [0])?, 0);
    }

    let aborted = connect_from_one_port(&scene)?;
    aborted.exchange(SOME_BYTES)?;
    abort(&aborted)?;
    drop(aborted);

    // The client vanishes, and the server keeps its socket.
    let vanished = connect_from_one_port(&scene)?;
    vanished.exchange(SOME_BYTES)?;
    scene.lose_one("output", "tcp flags & rst == rst")?;
    abort(&vanished)?;
    drop(vanished.client);

    connect_from_one_port(&scene)?.exchange(SOME_BYTES)?;
    assert_eq!(scene.counts()?, [5, 5, 5]);
    Ok(())
}

fn a_lost_packet_of_the_handshake_is_made_good(mode: Mode) -> Result<()> {
    let scene = Scene::new(mode, ALWAYS)?;
    let (cookie, ack) = ("tcp flags & syn == syn", "tcp flags == ack");
    // The cookie, the ACK that brings it back, and the update that opens the window.
    for (hook, what) in [("input", cookie), ("output", ack), ("input", ack)] {
        scene.lose_one(hook, what)?;
        let mut client =
            scene.pair.client.connect(scene.pair.link.client_ip(V4, 0), scene.server(V4))?;
        client.write_all(b"?")?;
        let mut connection = scene.listener.accept(client)?;
        connection.server.read_exact(&mut [0])?;
        connection.exchange(SOME_BYTES)?;
        scene.pair.client.nft("flush ruleset")?;
    }
    assert_eq!(scene.counts()?, [4, 3, 3]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn either_end_may_lack_window_scaling_or_sack() -> Result<()> {
    let scene = Scene::new(Mode::Tc, ALWAYS)?;
    for end in [&scene.pair.client, &scene.pair.server] {
        for option in ["net/ipv4/tcp_window_scaling", "net/ipv4/tcp_sack"] {
            end.sysctl(option, "0")?;
            scene.connect(V4, 0)?.exchange(10 * SOME_BYTES)?;
            end.sysctl(option, "1")?;
        }
    }
    assert_eq!(scene.counts()?, [4, 4, 4]);
    Ok(())
}
