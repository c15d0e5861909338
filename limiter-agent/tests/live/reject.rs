//! Real clients learn of a refusal at once.

use std::io::ErrorKind::ConnectionRefused;
use std::net::{Ipv6Addr, TcpListener, UdpSocket};

use anyhow::Result;
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Agent, Family, PATIENCE, Pair};

use crate::common::{BINARY, PORT, assert_mentions};
use crate::scene::Scene;

in_every_mode!(connects_and_datagrams_are_refused);

const ONE_AN_HOUR: &str = "--rate 1/hour --action reject";

fn connects_and_datagrams_are_refused(mode: Mode) -> Result<()> {
    for offload in ["on", "off"] {
        let pair = Pair::new()?;
        // With its own offload off, the client checks the replies' checksums.
        pair.client.offload("client0", &format!("gro on tx {offload} rx off"))?;
        let Scene { pair, agent, .. } = &Scene::on(pair, mode, ONE_AN_HOUR)?;
        assert_refused(pair)?;
        assert_eq!(
            (agent.packets("default", "rejected")?, agent.packets("default", "dropped")?),
            (4, 0)
        );
    }
    Ok(())
}

/// A listener is there on both protocols, so only the limiter can refuse.
fn assert_refused(pair: &Pair) -> Result<()> {
    let _listener = pair.server.run(|| Ok(TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT))?))?;
    for family in Family::BOTH {
        let (from, to) = (pair.link.client_ip(family, 0), pair.link.server(family, PORT));
        let socket = pair.client.run(|| Ok(UdpSocket::bind((from, 0))?))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.connect(to)?;
        socket.send(b"passes")?;
        socket.send(b"is refused")?;
        assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), ConnectionRefused);
        let connected = pair.client.tcp_socket(from)?.connect_timeout(&to.into(), PATIENCE);
        assert_eq!(connected.unwrap_err().kind(), ConnectionRefused);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn auto_mode_avoids_a_veth_that_would_lose_replies() -> Result<()> {
    let pair = Pair::new()?;
    let _sink = limiter_testbed::UdpSink::bind(&pair.server, PORT)?;
    let rule = format!("--iface server0 --port {PORT} {ONE_AN_HOUR}");
    let agent = Agent::start(BINARY, &pair.server, &rule)?;
    assert_refused(&pair)?;
    drop(agent);

    let agent = Agent::start(BINARY, &pair.server, &format!("{rule} --mode native"))?;
    assert_mentions(&agent.log()?, &["gro on"]);
    Ok(())
}
