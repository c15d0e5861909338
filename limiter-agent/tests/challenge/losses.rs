//! Each packet that the limiter makes is lost, and the connection recovers. The clients wait for the server to
//! speak, so they repeat nothing themselves.

use std::{
    io::{ErrorKind, Read, Write},
    net::TcpStream,
    thread,
};

use anyhow::Result;
use etherparse::TcpSlice;
use limiter_testbed::{
    Family::V4,
    path::{Path, Shape, Toward},
    wait_until,
    xdp::Mode,
};

use crate::scene::{ALWAYS, SOME_BYTES, Scene, socket_value};

in_every_mode!(a_dropped_handshake_is_served_later_or_reset);

fn across_a_path(mode: Mode, rule: &str) -> Result<(Path, Scene)> {
    let path = Path::new(Shape::default())?;
    let scene = Scene::on(path.pair.clone(), mode, rule, "")?;
    Ok((path, scene))
}

fn dial(scene: &Scene) -> Result<TcpStream> {
    scene.pair.client.connect(scene.pair.link.client_ip(V4, 0), scene.server(V4))
}

/// Chooses the segments at these places among the bare ACKs that go `toward` one end.
fn acks(toward: Toward, places: &'static [u32]) -> impl FnMut(Toward, &TcpSlice) -> bool + use<> {
    let mut place = 0;
    move |direction, segment| {
        let is_bare =
            direction == toward && !segment.syn() && !segment.rst() && segment.payload().is_empty();
        place += u32::from(is_bare);
        is_bare && places.contains(&place)
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_window_update_the_keep_alive_and_its_answer_are_repeated() -> Result<()> {
    let (path, scene) = across_a_path(Mode::Tc, ALWAYS)?;
    for (toward, places) in [
        (Toward::Client, &[1][..]),
        (Toward::Client, &[2]),
        (Toward::Client, &[1, 2]),
        (Toward::Client, &[1, 3]),
        (Toward::Server, &[2]),
    ] {
        let were_lost = path.lose_first(places.len() as u32, acks(toward, places));
        let connection = scene.listener.accept(dial(&scene)?)?;
        wait_until("the window", || {
            Ok(socket_value(&scene.pair.client, "snd_wnd").is_ok_and(|it| it > 0.0))
        })?;
        assert!(were_lost(), "{toward:?} {places:?}");
        connection.exchange(SOME_BYTES)?;
        drop(connection);
        wait_until("the end", || {
            Ok(scene.pair.server.exec("ss", "-Htn")?.is_empty()
                && scene.pair.client.exec("ss", "-Htn")?.is_empty())
        })?;
    }
    assert_eq!(scene.counts()?, [5, 5, 5]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_server_that_uses_cookies_itself_gets_its_ack() -> Result<()> {
    let (path, scene) = across_a_path(Mode::Tc, ALWAYS)?;
    scene.pair.server.sysctl("net/ipv4/tcp_syncookies", "2")?;
    let were_lost = path.lose_first(2, acks(Toward::Client, &[1, 2]));
    scene.listener.accept(dial(&scene)?)?.download(SOME_BYTES)?;
    assert!(were_lost());
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_reset_for_a_closed_port_or_a_rejected_handshake_is_repeated() -> Result<()> {
    let (path, scene) = across_a_path(
        Mode::Tc,
        "rate = '1/hour'\nchallenge = 'always'\naction = 'reject'\npenalty = '1h'",
    )?;
    let (client, from, to) =
        (scene.pair.client.clone(), scene.pair.link.client_ip(V4, 0), scene.server(V4));
    drop(scene.listener);
    for rejected in [0, 1] {
        let was_lost =
            path.lose_first(1, |toward, segment| toward == Toward::Client && segment.rst());
        let outcome = client.connect(from, to)?.read(&mut [0]).map_err(|error| error.kind());
        assert_eq!((outcome, was_lost()), (Err(ErrorKind::ConnectionReset), true));
        assert_eq!(scene.agent.packets("web", "rejected")?, rejected);
    }
    Ok(())
}

fn a_dropped_handshake_is_served_later_or_reset(mode: Mode) -> Result<()> {
    for (rate, served) in [("2/s", 6), ("2/hour", 2)] {
        // The delay is long enough for all six to get a cookie before the first comes back.
        let path =
            Path::new(Shape { delay: std::time::Duration::from_millis(200), ..Shape::default() })?;
        let scene = Scene::on(
            path.pair.clone(),
            mode,
            &format!("rate = '{rate}'\nchallenge = 'always'"),
            "",
        )?;
        let mut is_first = [true; 2];
        // The first keep-alive to a refused client and the first reset are lost too.
        path.lose(move |toward, segment| {
            let is_own = toward == Toward::Client
                && !segment.syn()
                && (segment.rst() || segment.window_size() == 0);
            is_own && std::mem::take(&mut is_first[usize::from(segment.rst())])
        });
        let outcomes = thread::scope(|scope| {
            let greet = || anyhow::Ok(dial(&scene)?.read(&mut [0]).map_err(|error| error.kind()));
            let clients = [(); 6].map(|()| scope.spawn(greet));
            for _ in 0..served {
                scene.listener.accept_unknown()?.write_all(b"2")?;
            }
            clients
                .map(|client| client.join().expect("a client panicked"))
                .into_iter()
                .collect::<Result<Vec<_>>>()
        })?;
        let count = |outcome| outcomes.iter().filter(|&&it| it == outcome).count();
        assert_eq!(
            [count(Ok(1)), count(Err(ErrorKind::ConnectionReset))],
            [served, 6 - served],
            "{outcomes:?}"
        );
        assert_eq!(scene.agent.packets("web", "challenged")?, 6);
    }
    Ok(())
}
