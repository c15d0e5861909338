//! Finding the server's sockets, and owning up where that cannot be done.

use std::net::SocketAddr;

use anyhow::Result;
use limiter_testbed::{
    Agent, Container, Family, Family::V4, Link, Listener, Namespace, wait_until, xdp::Mode,
};
use socket2::{Domain, Protocol, Socket, Type};

use crate::common::PORT;
use crate::scene::{CAP, Home, INNER_PORT, RULE, Stage, abort, held_by, is_blind};

fn wait_until_blind(agent: &Agent, why: &str) -> Result<()> {
    wait_until(why, || Ok(agent.sandbox().run("status")?.success()?.contains(why)))?;
    assert!(is_blind(agent)?);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_container_is_found_again_after_each_restart_although_the_host_listens_too() -> Result<()> {
    let mut stage = Stage::new(Home::Container, V4, Mode::Generic)?;
    let _proxy = Listener::bind(&stage.host.pair.server, PORT)?;
    let _agent = stage.start(RULE)?;
    // At the same address, and then at another.
    for number in [2, 3, 3] {
        let mut held = stage.fill(0, CAP)?;
        abort(held.remove(0).server)?;
        stage.wait_until_held(CAP - 1)?;
        held.extend(stage.fill(0, 1)?);
        held.into_iter().try_for_each(|connection| abort(connection.server))?;
        stage.wait_until_held(0)?;

        stage.container = None;
        let container = Container::start(&stage.host.pair.server, number)?;
        container.publish(PORT, INNER_PORT)?;
        stage.listener = Listener::bind(&container.namespace, INNER_PORT)?;
        stage.container = Some(container);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_port_that_is_redirected_on_the_host_is_capped_and_so_is_an_mptcp_listener() -> Result<()> {
    let mut stage = Stage::on_the_host(Mode::Generic)?;
    stage.listener = Listener::with_protocol(&stage.host.pair.server, INNER_PORT, Protocol::MPTCP)?;
    stage.host.pair.server.nft(&format!(
        "add table inet host
         add chain inet host moved {{ type nat hook prerouting priority dstnat; }}
         add rule inet host moved tcp dport {PORT} redirect to {INNER_PORT}"
    ))?;
    let _earlier = stage.open(0, 1)?;
    let agent = stage.start(RULE)?;
    assert!(!is_blind(&agent)?);
    stage.fill(0, CAP - 1).map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_closed_port_takes_no_slots_and_a_server_that_starts_late_is_capped_at_once() -> Result<()> {
    let mut stage = Stage::on_the_host(Mode::Generic)?;
    stage.listener = Listener::bind(&stage.host.pair.server, 1)?;
    wait_until("the port to close", || Ok(stage.sockets("listening")? == 1))?;
    let agent = stage.start(RULE)?;
    assert!(agent.log()?.contains("cannot see a server on port 8080") && is_blind(&agent)?);
    for _ in 0..5 * CAP {
        assert!(stage.dial(0)?.is_none());
    }
    assert_eq!(agent.packets("web", "rejected")?, 0);
    stage.listener = Listener::bind(&stage.host.pair.server, PORT)?;
    let _held = stage.fill(0, CAP)?;
    agent.wait_for_log("max_open sees the server now")
}

/// A server two links behind the agent's host, which is out of any namespace's sight from there.
fn far_server(stage: &Stage) -> Result<(Listener, Link, [Namespace; 2])> {
    let (host, [middle, far]) = (&stage.host.pair.server, [Namespace::new()?, Namespace::new()?]);
    let (near, link) = (Link::connect(host, &middle, 1)?, Link::connect(&middle, &far, 2)?);
    let (client, server) = (stage.client(0), link.server_ip(V4));
    stage.host.pair.client.ip(&format!("route add {server} via {}", stage.server().ip()))?;
    host.ip(&format!("route add {server} via {}", near.server_ip(V4)))?;
    middle.ip(&format!("route add {client} via {}", near.client_ip(V4, 0)))?;
    far.ip(&format!("route add {client} via {}", link.client_ip(V4, 0)))?;
    [host, &middle].into_iter().try_for_each(|router| router.sysctl("net/ipv4/ip_forward", "1"))?;
    Ok((Listener::bind(&far, PORT)?, link, [middle, far]))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_router_refuses_nobody_and_says_so_although_it_listens_on_the_port_itself() -> Result<()> {
    let stage = Stage::on_the_host(Mode::Generic)?;
    let (listener, link, _namespaces) = far_server(&stage)?;
    let agent = stage.start(RULE)?;
    let connect =
        |_| listener.connect(&stage.host.pair.client, stage.client(0), link.server(V4, PORT));
    let held: Vec<_> = (0..10 * CAP).map(connect).collect::<Result<_>>()?;
    held.iter().try_for_each(|connection| connection.exchange(100))?;
    wait_until_blind(&agent, "10.2.0.1:8080, and refuses nobody there: it is on another machine")?;
    agent.wait_for_log("it is on another machine")?;
    stage.fill(0, CAP).map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_port_that_is_forwarded_to_another_machine_is_left_alone() -> Result<()> {
    let mut stage = Stage::on_the_host(Mode::Generic)?;
    let (listener, link, _namespaces) = far_server(&stage)?;
    stage.listener = listener;
    stage.host.pair.server.nft(&format!(
        "add table ip host
         add chain ip host forwarded {{ type nat hook prerouting priority dstnat; }}
         add rule ip host forwarded ip daddr {} tcp dport {PORT} dnat to {}",
        stage.server().ip(),
        link.server_ip(V4)
    ))?;
    let agent = stage.start(RULE)?;
    let _first = stage.open(0, 1)?;
    wait_until_blind(&agent, "it is forwarded to 10.2.0.1:8080, on another machine")?;
    stage.open(0, 10 * CAP).map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_container_behind_masquerading_is_left_alone() -> Result<()> {
    let stage = Stage::new(Home::Container, V4, Mode::Generic)?;
    stage.host.pair.server.nft(
        "add chain inet docker hidden { type nat hook postrouting priority srcnat; }
         add rule inet docker hidden oifname bridge0 masquerade",
    )?;
    let agent = stage.start(RULE)?;
    let _first = stage.open(0, 1)?;
    wait_until_blind(&agent, "NAT changes the clients' addresses")?;
    stage.open(0, 10 * CAP).map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_container_that_is_routed_to_is_capped() -> Result<()> {
    let stage = Stage::new(Home::Container, Family::V6, Mode::Generic)?;
    let (client, address) =
        (&stage.host.pair.client, stage.container.as_ref().unwrap().address(Family::V6));
    client.ip(&format!("route add {address} via {}", stage.server().ip()))?;
    let listener = Listener::bind(stage.home(), PORT)?;
    let agent = stage.start(RULE)?;
    let connect = |_| listener.connect(client, stage.client(0), (address, PORT).into());
    let _held: Vec<_> = (0..CAP).map(connect).collect::<Result<_>>()?;
    assert!(connect(0).is_err());
    wait_until("the server to be seen", || Ok(!is_blind(&agent)?))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_connection_whose_port_nat_has_changed_counts_too() -> Result<()> {
    let stage = Stage::new(Home::Container, V4, Mode::Generic)?;
    let (client, second) = (&stage.host.pair.client, "10.0.0.2".parse()?);
    stage.host.pair.server.ip(&format!("address add {second}/16 dev server0"))?;
    let agent = stage.start(RULE)?;
    // Both addresses lead to one container, so NAT has to tell the two apart by another port.
    let connect = |to| {
        let socket = client.run(|| Ok(Socket::new(Domain::IPV4, Type::STREAM, None)?))?;
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddr::new(stage.client(0), 5000).into())?;
        socket.connect(&SocketAddr::new(to, PORT).into())?;
        stage.listener.accept(socket.into())
    };
    let (first, clashing) = (connect(stage.server().ip())?, connect(second)?);
    assert_ne!(clashing.server.peer_addr()?.port(), 5000);
    abort(first.server)?;
    // By then it no longer counts for being new.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    wait_until("it to be counted", || Ok(held_by(&agent, stage.client(0))? == 1))?;
    assert!(!is_blind(&agent)?);
    stage.fill(0, CAP - 1).map(drop)
}
