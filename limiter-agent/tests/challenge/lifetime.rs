//! A splice lasts as long as the server's socket, and the table never makes room by force.

use std::{
    collections::BTreeSet,
    io::{ErrorKind, Read, Write},
    net::Shutdown,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use aya::maps::{Array, Map, MapData};
use limiter_agent::{
    datapath::{Datapath, Options, Placement, Splices, Tender, now},
    host::interfaces::Interface,
};
use limiter_common::{
    tcp::cookie::{Epoch, Issuer},
    time::Span,
};
use limiter_policy::{Config, Flags};
use limiter_testbed::{
    Connection, Family, Family::V4, Listener, Namespace, PacketSender, Pair, Signal, frames,
    wait_until, xdp::Mode,
};
use socket2::SockRef;

use crate::common::{PORT, WITH_PIN};
use crate::scene::{self, ALWAYS, SOME_BYTES, Scene, failures, pair};

fn abort(end: std::net::TcpStream) -> Result<()> {
    Ok(SockRef::from(&end).set_linger(Some(Duration::ZERO))?)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_full_table_refuses_new_connections_until_old_ones_end_in_any_way() -> Result<()> {
    const ROOM: usize = 16;
    let scene = Scene::on(pair()?, Mode::Generic, ALWAYS, &format!("--max-keys {ROOM}"))?;
    let fill = || (0..ROOM).map(|_| scene.connect(V4, 0)).collect::<Result<Vec<_>>>();
    let connections = fill()?;
    assert_eq!(scene::failure_of_connection(&scene.pair, V4, 1)?, ErrorKind::ConnectionReset);
    assert_eq!((failures(&scene.agent, "splices_full")?, scene.counts()?[2]), (1, ROOM as u64));
    scene.agent.wait_for_log("the table of spliced connections is full")?;
    wait_until("the census", || Ok(scene.agent.metric("limiter_splices")? == ROOM as u64))?;

    for (number, connection) in connections.into_iter().enumerate() {
        connection.exchange(1000)?;
        let Connection { client, server } = connection;
        match number % 4 {
            0 => drop((client, server)),
            1 => drop((server, client)),
            2 => abort(client)?,
            _ => abort(server)?,
        }
    }
    wait_until("the table to empty", || Ok(scene.agent.metric("limiter_splices")? == 0))?;
    let mut again = Vec::new();
    wait_until("room for as many again", || {
        let refused = failures(&scene.agent, "splices_full")?;
        let client = scene.pair.client.connect(scene.pair.link.client_ip(V4, 0), scene.server(V4));
        if failures(&scene.agent, "splices_full")? == refused {
            again.push(scene.listener.accept(client?)?);
        }
        Ok(again.len() == ROOM)
    })
}

/// Runs `test` with a function that tends the splices as if that much time had passed, and returns how
/// many are open, how many went unanswered, and whether the table is empty.
fn with_own_clock(
    test: impl FnOnce(&Pair, &mut dyn FnMut(u64) -> Result<(u64, u64, bool)>) -> Result<()> + Send,
) -> Result<()> {
    let pair = pair()?;
    pair.server.run(|| {
        let flags = Flags::from_words(
            "--port 8080 --unit connections --rate 100 --challenge always".split(' '),
        )?;
        let mut datapath =
            Datapath::load(Arc::new(Config::load(&flags)?.policy), Options::new(1024), None)?;
        let placement =
            Placement { mode: limiter_policy::Mode::Tc, explain: |_, _, error| error.to_string() };
        datapath.rules.start(
            &mut datapath.attachment,
            &[Interface::named("server0")?],
            placement,
        )?;
        let splices = datapath.rules.current().splices().expect("a rule challenges");
        test(&pair, &mut |seconds| {
            let census =
                Tender::default().tend(&splices, now() + Span(seconds * Span::SECOND.0))?;
            Ok((census.open, census.unanswered, splices.is_empty()?))
        })
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_idle_connection_lives_as_long_as_its_socket() -> Result<()> {
    with_own_clock(|pair, tend| {
        let listener = Listener::bind(&pair.server, PORT)?;
        for family in Family::BOTH {
            let connection = listener.connect(
                &pair.client,
                pair.link.client_ip(family, 0),
                pair.link.server(family, PORT),
            )?;
            let answers = || pair.server.counter("TcpOutSegs");
            let before = answers()?;
            assert_eq!(tend(100 * 3600)?, (1, 0, false));
            wait_until("the server to answer the probe", || Ok(answers()? > before))?;
            connection.exchange(SOME_BYTES)?;
            // A delayed ACK that came after the socket had gone would draw a second reset.
            wait_until("the last ACK", || {
                let socket = pair.server.exec("ss", "-Htn state established")?;
                Ok(socket.split_whitespace().take(2).eq(["0", "0"]))
            })?;

            // The server's socket goes, and its reset is lost before anyone sees it.
            pair.server.nft(
                "add table inet loss
                 add chain inet loss output { type filter hook output priority 0; }
                 add rule inet loss output tcp flags & rst == rst counter drop",
            )?;
            abort(connection.server)?;
            wait_until("the reset", || {
                Ok(pair.server.nft("list ruleset")?.contains("packets 1 "))
            })?;
            pair.server.nft("flush ruleset")?;
            assert_eq!(tend(100)?, (1, 0, false));
            wait_until("the splice to go", || Ok(tend(300)? == (0, 0, true)))?;
            assert_eq!(
                (&connection.client).read(&mut [0]).unwrap_err().kind(),
                ErrorKind::ConnectionReset
            );
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_client_whose_server_never_answers_is_told_and_counted() -> Result<()> {
    with_own_clock(|pair, tend| {
        pair.server.nft(
            "add table inet firewall
             add chain inet firewall input { type filter hook input priority 0; policy drop; }",
        )?;
        let mut client =
            pair.client.connect(pair.link.client_ip(V4, 0), pair.link.server(V4, PORT))?;
        wait_until("the handshake", || Ok(tend(0)? == (0, 0, false)))?;
        assert_eq!(tend(31)?, (0, 1, true));
        assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        Ok(())
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_secret_is_replaced_between_its_uses() -> Result<()> {
    Namespace::new()?.run(|| {
        let splices = Splices::create(16)?;
        let issuer = Map::Array(MapData::from_fd(splices.maps.issuer.try_clone()?)?);
        let issuer = Array::<_, [u64; size_of::<Issuer<u64>>() / 8]>::try_from(issuer)?;
        let secrets = || anyhow::Ok(issuer.get(&0, 0)?.as_chunks::<2>().0.to_vec());
        let (mut tender, mut seen) = (Tender::default(), BTreeSet::new());
        for moment in (0..10).map(|epochs| now() + Span(epochs << 40)) {
            let (epoch, before) = (Epoch::at(moment), secrets()?);
            tender.tend(&splices, moment)?;
            let (after, in_use) =
                (secrets()?, [epoch, Epoch(epoch.0 - 1)].map(Epoch::secret_index));
            assert_eq!(in_use.map(|index| after[index]), in_use.map(|index| before[index]));
            assert!(seen.insert(after[epoch.secret_index()]), "a secret came round again");
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reset_that_is_not_the_sockets_own_ends_nothing() -> Result<()> {
    with_own_clock(|pair, tend| {
        let (from, to) = (pair.link.client_ip(V4, 0), pair.link.server(V4, PORT));
        let connection = Listener::bind(&pair.server, PORT)?.connect(&pair.client, from, to)?;
        // As a host does with a segment that conntrack will not translate.
        pair.server.nft(
            "add table inet firewall
             add chain inet firewall input { type filter hook input priority 0; }
             add rule inet firewall input tcp sequence 1 reject with tcp reset",
        )?;
        let stray = frames::tcp(connection.client.local_addr()?, to, b"stray");
        PacketSender::open(&pair.client, "client0")?.repeat(&stray, 1)?;
        wait_until("the reset", || Ok(pair.client.counter("TcpInSegs")? > 2))?;
        assert_eq!(tend(60)?, (1, 0, false));
        connection.exchange(SOME_BYTES)
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_probe_does_not_acknowledge_the_end_of_a_download_that_the_client_has_missed() -> Result<()> {
    with_own_clock(|pair, tend| {
        let (from, to) = (pair.link.client_ip(V4, 0), pair.link.server(V4, PORT));
        let Connection { client, mut server } =
            Listener::bind(&pair.server, PORT)?.connect(&pair.client, from, to)?;
        client.shutdown(Shutdown::Write)?;
        assert_eq!(server.read(&mut [0])?, 0);
        pair.client.nft(
            "add table inet loss
             add chain inet loss input { type filter hook input priority 0; policy drop; }",
        )?;
        server.write_all(b"the end")?;
        server.shutdown(Shutdown::Write)?;
        assert_eq!([tend(20)?, tend(20)?], [(1, 0, false); 2]);
        pair.client.nft("flush ruleset")?;
        assert_eq!(std::io::read_to_string(client)?, "the end");
        Ok(())
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_socket_that_ends_unheard_after_its_fin_is_asked_before_conntrack_forgets_it() -> Result<()> {
    with_own_clock(|pair, tend| {
        pair.server.sysctl("net/ipv4/tcp_fin_timeout", "1")?;
        let (from, to) = (pair.link.client_ip(V4, 0), pair.link.server(V4, PORT));
        let connection = Listener::bind(&pair.server, PORT)?.connect(&pair.client, from, to)?;
        drop(connection.server);
        wait_until("the splice to go", || Ok(tend(30)? == (0, 0, true)))
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn with_a_pin_and_no_agent_connections_that_end_make_room() -> Result<()> {
    let Scene { agent, listener, pair } =
        Scene::on(pair()?, Mode::Generic, ALWAYS, &format!("--max-keys 16 {WITH_PIN}"))?;
    let (sandbox, stopped) = (agent.sandbox().clone(), Instant::now());
    agent.stop(Signal::SIGKILL)?;
    const LEASE: Duration = Duration::from_secs(6);
    std::thread::sleep(LEASE.saturating_sub(stopped.elapsed()));
    for _ in 0..100 {
        let connection = listener.connect(
            &pair.client,
            pair.link.client_ip(V4, 0),
            pair.link.server(V4, PORT),
        )?;
        connection.exchange(10)?;
        [connection.client, connection.server]
            .iter()
            .try_for_each(|end| end.shutdown(Shutdown::Write))?;
    }
    sandbox.run(&format!("detach {WITH_PIN}"))?.success().map(drop)
}
