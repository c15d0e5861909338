//! Frames for other hosts: those that a switch floods to us, and those that we pass on as a bridge.

use std::io::{self, ErrorKind, Read, Write};

use limiter_testbed::{
    Family, Listener, Namespace,
    frames::{CLIENT_MAC, SERVER_MAC, mac_text},
    xdp::Mode,
};

use crate::*;

const RULE: &str = "--port 8080 --unit connections --rate 2/day --action reject";

in_every_mode!(a_neighbours_syn_is_never_answered, a_bridge_answers_for_the_host_behind_it);

/// A client and a server on a switch, whose ports are `to-client0` and `to-server0`.
fn switched(options: &str) -> Result<(Pair, Namespace)> {
    let (client, server, switch) = (Namespace::new()?, Namespace::new()?, Namespace::new()?);
    switch.ip(&format!("link add switch up type bridge mcast_snooping 0 {options}"))?;
    plug(&switch, &client, "client0", CLIENT_MAC)?;
    plug(&switch, &server, "server0", SERVER_MAC)?;
    let link = Link::over(&client, "client0", &server, "server0", 0)?;
    Ok((Pair { client, server, link }, switch))
}

fn plug(switch: &Namespace, host: &Namespace, iface: &str, mac: [u8; 6]) -> Result<()> {
    let (mac, path) = (mac_text(mac), host.path());
    switch.ip(&format!("link add to-{iface} up master switch type veth peer name {iface} address {mac} netns {path}"))?;
    host.ip(&format!("link set {iface} up"))?;
    // So that both ends take replies from native XDP.
    host.offload(iface, "gro on tx off")?;
    switch.offload(&format!("to-{iface}"), "gro on tx off")?;
    let port = format!("-details link show dev to-{iface}");
    wait_until("the switch", || Ok(switch.exec("ip", &port)?.contains("state forwarding")))
}

fn a_neighbours_syn_is_never_answered(mode: Mode) -> Result<()> {
    // It forgets every address at once, so it floods every frame.
    let (pair, switch) = switched("ageing_time 0")?;
    let (bystander, listener) = (Namespace::new()?, Listener::bind(&pair.server, 8080)?);
    plug(&switch, &bystander, "own0", [2, 0, 0, 0, 0, 3])?;
    for challenge in ["off", "always"] {
        let flags = format!("--iface own0 --mode {mode} {RULE} --challenge {challenge}");
        let agent = Agent::start(BINARY, &bystander, &flags)?;
        for family in Family::BOTH.repeat(5) {
            let (from, to) = (pair.link.client_ip(family, 0), pair.link.server(family, 8080));
            listener.connect(&pair.client, from, to)?.exchange(1000)?;
        }
        assert!(agent.metric("limiter_seen_packets_total")? > 20);
        assert_eq!(agent.packets("default", "rejected")?, 0);
        agent.stop(limiter_testbed::Signal::SIGTERM)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_neighbours_request_is_never_answered() -> Result<()> {
    let (pair, switch) = switched("ageing_time 0")?;
    let (bystander, listener) = (Namespace::new()?, Listener::bind(&pair.server, 8080)?);
    plug(&switch, &bystander, "own0", [2, 0, 0, 0, 0, 3])?;
    let agent = Agent::start(
        BINARY,
        &bystander,
        "--iface own0 --port 8080 --unit requests --rate 1/day --action respond",
    )?;
    let (from, to) = (pair.link.client_ip(V4, 0), pair.link.server(V4, 8080));
    let mut connection = listener.connect(&pair.client, from, to)?;
    for _ in 0..5 {
        connection.client.write_all(b"GET / HTTP/1.1\r\n\r\n")?;
        connection.server.read_exact(&mut [0; 18])?;
        connection.download(100)?;
    }
    assert_eq!(agent.packets("default", "rejected")?, 0);
    Ok(())
}

fn a_bridge_answers_for_the_host_behind_it(mode: Mode) -> Result<()> {
    let (pair, bridge) = switched("")?;
    let listener = Listener::bind(&pair.server, 8080)?;
    let (from, to) = (pair.link.client_ip(V4, 0), pair.link.server(V4, 8080));
    listener.connect(&pair.client, from, to)?.exchange(1)?;
    let agent = Agent::start(
        BINARY,
        &bridge,
        &format!("--iface to-client0 --mode {mode} {RULE} --challenge always"),
    )?;
    for _ in 0..2 {
        listener.connect(&pair.client, from, to)?.exchange(100_000)?;
    }
    let read = || anyhow::Ok(pair.client.connect(from, to)?.read(&mut [0])?);
    let refusal = read().unwrap_err().downcast::<io::Error>()?.kind();
    assert!(
        matches!(refusal, ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset),
        "{refusal}"
    );
    assert_eq!(agent.metric(r#"limiter_handshakes_total{rule="default"}"#)?.min(2), 2);
    Ok(())
}
