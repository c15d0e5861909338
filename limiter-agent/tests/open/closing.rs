//! `ban --close`.

use std::{
    io::{ErrorKind, Read},
    net::SocketAddr,
    time::Duration,
};

use anyhow::Result;
use limiter_testbed::{Family, Link, Listener, Namespace, wait_until, xdp::Mode};
use serde_json::json;
use socket2::{Domain, Protocol, Socket, Type};

use crate::common::PORT;
use crate::scene::{CAP, Home, RULE, Stage};

const NO_CAP: &str = "unit = 'connections'\nrate = 1000";

in_every_mode!(it_ends_both_sides_of_each_connection_of_the_address_and_no_other);

fn it_ends_both_sides_of_each_connection_of_the_address_and_no_other(mode: Mode) -> Result<()> {
    for (home, rule) in
        [(Home::Host, ""), (Home::Container, ""), (Home::Container, "challenge = 'always'")]
    {
        let mut stage = Stage::new(home, Family::V4, mode)?;
        let agent = stage.start(&format!("{NO_CAP}\n{rule}"))?;
        for family in Family::BOTH {
            stage.family = family;
            let (banned, innocent, address) =
                (stage.open(0, 3)?, stage.open(1, 1)?, stage.client(0));
            banned[0].exchange(100_000)?;
            let plain = agent.report(&format!("ban {address}"))?;
            assert_eq!(plain["open"], 3);
            assert!(
                plain["message"]
                    .to_string()
                    .contains("still holds 3 open connections; add --close")
            );

            let closing = agent.report(&format!("ban {address} --close"))?;
            assert_eq!([&closing["closed"], &closing["open"]], [&json!(3), &json!(0)], "{home:?}");
            for connection in &banned {
                for mut end in [&connection.server, &connection.client] {
                    let kind = end.read(&mut [0]).unwrap_err().kind();
                    assert!(kind.to_string().starts_with("connection"), "{home:?} {rule}: {kind}");
                }
            }
            innocent[0].exchange(100)?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_spares_what_the_ban_does_not_cut_off() -> Result<()> {
    let stage = Stage::on_the_host(Mode::Generic)?;
    let (host, own) = (&stage.host.pair.server, [127, 0, 0, 1].into());
    let agent = stage.start_with(NO_CAP, &format!("--allow {}", stage.client(1)))?;
    agent.report(&format!("allow {}", stage.client(2)))?;
    let mut spared = vec![stage.listener.connect(host, own, (own, PORT).into())?];
    spared.extend(stage.open(1, 1)?.into_iter().chain(stage.open(2, 1)?));
    // The first is a neighbour's own address, and the second only has a route through that neighbour.
    let (inside, far) = (Namespace::new()?, [192, 168, 0, 1].into());
    let link = Link::connect(&inside, host, 1)?;
    inside.ip(&format!("route add local {far} dev lo"))?;
    host.ip(&format!("route add {far} via {}", link.client_ip(Family::V4, 0)))?;
    spared.push(stage.listener.connect(&inside, far, link.server(Family::V4, PORT))?);
    spared.push(stage.listener.connect(
        &inside,
        link.client_ip(Family::V4, 0),
        link.server(Family::V4, PORT),
    )?);
    let _banned = (stage.open(0, 1)?, stage.open(3, 1)?);
    assert_eq!(agent.report("ban 0.0.0.0/0 --close")?["closed"], 2);
    spared.iter().try_for_each(|connection| connection.exchange(100))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_dry_run_closes_nothing() -> Result<()> {
    let stage = Stage::on_the_host(Mode::Generic)?;
    let agent = stage.start_with(NO_CAP, "--dry-run")?;
    let held = stage.open(0, 1)?;
    let report = agent.report(&format!("ban {} --close", stage.client(0)))?;
    assert!(report["message"].to_string().contains("nothing is dropped or closed"));
    held[0].exchange(100)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_finds_a_counted_connection_that_conntrack_has_forgotten() -> Result<()> {
    let stage = Stage::new(Home::Container, Family::V4, Mode::Generic)?;
    let agent = stage.start(RULE)?;
    stage.host.pair.server.sysctl("net/netfilter/nf_conntrack_tcp_timeout_established", "1")?;
    let _held = stage.fill(0, CAP)?;
    let flows = || stage.host.pair.server.exec("cat", "/proc/net/nf_conntrack");
    wait_until("conntrack to forget", || Ok(!flows()?.contains("dport=8080")))?;
    assert_eq!(agent.report(&format!("ban {} --close", stage.client(0)))?["closed"], CAP);
    assert_eq!(stage.sockets("established")?, 0);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_ends_a_multipath_connection_at_the_server() -> Result<()> {
    let stage = Stage::on_the_host(Mode::Tc)?;
    let (pair, agent) = (&stage.host.pair, stage.start(NO_CAP)?);
    let listener = Listener::with_protocol(&pair.server, 81, Protocol::MPTCP)?;
    let connect = |family, client| {
        let (from, to) = (pair.link.client_ip(family, client), pair.link.server(family, 81));
        let socket = pair.client.run(|| {
            Ok(Socket::new(Domain::for_address(to), Type::STREAM, Some(Protocol::MPTCP))?)
        })?;
        socket.bind(&SocketAddr::new(from, 0).into())?;
        socket.connect(&to.into())?;
        let connection = listener.accept(socket.into())?;
        connection.exchange(1000).map(|()| connection)
    };
    for family in Family::BOTH {
        let (mut banned, innocent) = (connect(family, 0)?, connect(family, 2)?);
        let report = agent.report(&format!("ban {} --close", pair.link.client_ip(family, 0)))?;
        assert_eq!(report["closed"], 1, "{report}");
        banned.server.set_read_timeout(Some(Duration::from_secs(5)))?;
        let outcome = banned.server.read(&mut [0]).map_err(|error| error.kind());
        assert_ne!(outcome, Err(ErrorKind::WouldBlock), "{report}");
        innocent.exchange(100)?;
    }
    assert_eq!(pair.server.counter("MPTcpExtMPCapableACKRX")?, 4);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_conntrack_zone_hides_no_connection_from_the_cap_or_from_a_ban() -> Result<()> {
    let stage = Stage::new(Home::Container, Family::V4, Mode::Tc)?;
    let _on_the_host_too = Listener::bind(&stage.host.pair.server, PORT)?;
    stage.host.pair.server.nft(
        "add table inet zones
         add chain inet zones first { type filter hook prerouting priority raw; }
         add rule inet zones first ct zone set 1",
    )?;
    let agent = stage.start(RULE)?;
    let mut held = Vec::new();
    for _ in 0..15 {
        held.extend(stage.dial(0)?);
        std::thread::sleep(Duration::from_millis(150));
    }
    assert_eq!((held.len(), stage.sockets("established")?), (CAP, CAP));
    assert_eq!(agent.report(&format!("ban {} --close", stage.client(0)))?["closed"], CAP);
    assert_eq!(stage.sockets("established")?, 0);
    Ok(())
}
