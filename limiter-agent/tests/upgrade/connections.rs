//! Real TCP connections that a release has spliced and counted, when the next agent adopts its pin.

use std::{io::ErrorKind, net::IpAddr, path::Path, thread};

use anyhow::{Context, Result};
use limiter_testbed::{
    Agent, Connection, Family, Listener, Release, Signal, wait_until, xdp::Mode,
};

use crate::agents::with_each_release_since;
use crate::common::Host;

in_every_mode!(spliced_and_counted_connections_go_on_and_keep_their_slots);

const RULES: &str = "reply_rate = 1000000
rule = [
    { name = 'spliced', port = 8080, max_open = 3, action = 'reject', challenge = 'always' },
    { name = 'plain', port = 8081, max_open = 3, action = 'reject' },
]";
const MAX_OPEN: usize = 3;
const KEYS: u32 = 4096;
/// Enough for several segments, and for the windows to matter.
const SOME_BYTES: usize = 300_000;

/// One client address's connections under one rule.
struct Holder<'a> {
    host: &'a Host,
    listener: &'a Listener,
    port: u16,
    family: Family,
    connections: Vec<Connection>,
}

impl Holder<'_> {
    fn address(&self) -> IpAddr {
        self.host.pair.link.client_ip(self.family, 0)
    }

    /// Opens one more connection, and returns `false` if the agent rejects it.
    fn open(&mut self) -> Result<bool> {
        let server = self.host.pair.link.server(self.family, self.port);
        let is_refusal = |error: &std::io::Error| error.kind() == ErrorKind::ConnectionRefused;
        match self.host.pair.client.connect(self.address(), server) {
            Ok(client) => self.connections.push(self.listener.accept(client)?),
            Err(error) if error.downcast_ref().is_some_and(is_refusal) => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Opens connections up to `max_open`, and asserts that the next one is rejected.
    fn fill(&mut self) -> Result<()> {
        while self.connections.len() < MAX_OPEN {
            // A refusal stands for up to 100 ms after a slot has become free.
            wait_until("a free slot", || self.open())?;
        }
        assert!(!self.open()?, "{} got past max_open on port {}", self.address(), self.port);
        Ok(())
    }
}

/// Sends data both ways on every connection, and compares what arrives.
fn exchange(holders: &[Holder]) -> Result<()> {
    let mut connections = holders.iter().flat_map(|holder| &holder.connections);
    connections.try_for_each(|connection| connection.exchange(SOME_BYTES))
}

/// Waits until the agent reports `open` connections under each rule, and that many splices.
fn wait_for_counts(agent: &Agent, open: usize) -> Result<()> {
    for series in [
        "limiter_splices",
        r#"limiter_open_connections{rule="spliced"}"#,
        r#"limiter_open_connections{rule="plain"}"#,
    ] {
        wait_until(&format!("{series} to be {open}"), || Ok(agent.metric(series)? == open as u64))
            .context(agent.metrics()?)?;
    }
    Ok(())
}

fn handshakes(agent: &Agent) -> Result<u64> {
    agent.metric(r#"limiter_handshakes_total{rule="spliced"}"#)
}

fn spliced_and_counted_connections_go_on_and_keep_their_slots(mode: Mode) -> Result<()> {
    with_each_release_since(Release::V0_2, |released, current| {
        hand_over(mode, released, Signal::SIGTERM, current, KEYS)?;
        hand_over(mode, released, Signal::SIGKILL, current, 4 * KEYS)
    })
}

/// Ends the release with `signal`, and starts the current agent with `max_keys`.
fn hand_over(
    mode: Mode,
    released: &Path,
    signal: Signal,
    current: &Path,
    max_keys: u32,
) -> Result<()> {
    let host = &Host::with_rules(mode, RULES)?;
    // Each end verifies the other's checksums, and the client takes replies from native XDP.
    host.pair.client.offload("client0", "gro on tx off rx off")?;
    host.pair.server.offload("server0", "tx off rx off")?;
    let listen = |port| anyhow::Ok((port, Listener::bind(&host.pair.server, port)?));
    let listeners = [listen(8080)?, listen(8081)?];
    let mut holders = Vec::new();
    for &(port, ref listener) in &listeners {
        let holder = |family| Holder { host, listener, port, family, connections: Vec::new() };
        holders.extend(Family::BOTH.map(holder));
    }
    let open = Family::BOTH.len() * MAX_OPEN;

    let old = host.start_pinned(released, KEYS)?;
    holders.iter_mut().try_for_each(Holder::fill)?;
    exchange(&holders).context("under the release")?;
    wait_for_counts(&old, open)?;
    assert_eq!(handshakes(&old)?, open as u64);
    old.stop(signal)?;

    let new = thread::scope(|scope| {
        let starting = scope.spawn(|| host.start_pinned(current, max_keys));
        while !starting.is_finished() {
            exchange(&holders).context("during the handover")?;
        }
        starting.join().expect("starting does not panic")
    })?;
    exchange(&holders).context("under the current agent")?;
    wait_for_counts(&new, open)?;
    for holder in &mut holders {
        assert!(!holder.open()?, "{} lost its count on port {}", holder.address(), holder.port);
    }
    // Otherwise all this may have been the work of the release's program.
    assert_eq!([new.packets("spliced", "rejected")?, new.packets("plain", "rejected")?], [2, 2]);

    // When one of the release's connections ends, a new one can take its slot.
    for holder in &mut holders {
        holder.connections.remove(0);
        holder.fill()?;
    }
    exchange(&holders).context("beside new connections")?;
    assert_eq!(handshakes(&new)?, 2);
    Ok(())
}
