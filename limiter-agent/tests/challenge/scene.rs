//! A client, and an agent in front of a listener.

use std::{
    io::{self, ErrorKind, Read},
    net::SocketAddr,
};

use anyhow::{Context, Result};
use limiter_testbed::{
    Agent, Connection, Family, Listener, Namespace, Pair,
    path::{Path, Shape},
    xdp::Mode,
};

use crate::common::{Host, PORT};

/// The rest of a rule that refuses nobody in these tests.
pub const ALWAYS: &str = "rate = '1000/s'\nchallenge = 'always'";
/// Enough for several segments, and for the windows to matter.
pub const SOME_BYTES: usize = 300_000;

pub struct Scene {
    pub agent: Agent,
    pub listener: Listener,
    pub pair: Pair,
}

/// Each end verifies the other's checksums, and the client takes replies from native XDP.
pub fn pair() -> Result<Pair> {
    let pair = Pair::new()?;
    pair.client.offload("client0", "gro on tx off rx off")?;
    pair.server.offload("server0", "tx off rx off")?;
    Ok(pair)
}

/// `rest` follows the start of a rule for connections to [`PORT`].
pub fn config(rest: &str) -> String {
    format!("[[rule]]\nname = 'web'\nport = {PORT}\nunit = 'connections'\n{rest}")
}

/// On the server's end of `pair`.
pub fn agent(pair: &Pair, mode: Mode, rule: &str, flags: &str) -> Result<Agent> {
    Host::on(pair.clone())?.in_mode(mode).start_configured_with(&config(rule), flags)
}

/// How a connection to [`PORT`] fails. A reset may come before `connect` has returned, or after.
pub fn failure_of_connection(pair: &Pair, family: Family, client: u8) -> Result<ErrorKind> {
    let (from, to) = (pair.link.client_ip(family, client), pair.link.server(family, PORT));
    let read = || anyhow::Ok(pair.client.connect(from, to)?.read(&mut [0])?);
    Ok(read().unwrap_err().downcast::<io::Error>()?.kind())
}

pub fn handshakes(agent: &Agent) -> Result<u64> {
    agent.metric(r#"limiter_handshakes_total{rule="web"}"#)
}

pub fn failures(agent: &Agent, cause: &str) -> Result<u64> {
    agent.metric(&format!(r#"limiter_failures_total{{cause="{cause}"}}"#))
}

impl Scene {
    pub fn new(mode: Mode, rule: &str) -> Result<Self> {
        Self::on(pair()?, mode, rule, "")
    }

    pub fn on(pair: Pair, mode: Mode, rule: &str, flags: &str) -> Result<Self> {
        let listener = Listener::bind(&pair.server, PORT)?;
        Ok(Self { agent: agent(&pair, mode, rule, flags)?, listener, pair })
    }

    pub fn server(&self, family: Family) -> SocketAddr {
        self.pair.link.server(family, PORT)
    }

    pub fn connect(&self, family: Family, client: u8) -> Result<Connection> {
        let from = self.pair.link.client_ip(family, client);
        self.listener.connect(&self.pair.client, from, self.server(family))
    }

    /// SYNs that were challenged, cookies that came back, and connections that passed.
    pub fn counts(&self) -> Result<[u64; 3]> {
        let packets = |verdict| self.agent.packets("web", verdict);
        Ok([packets("challenged")?, handshakes(&self.agent)?, packets("passed")?])
    }

    /// Drops the next packet that fits `what` on its way into the client, or out of it.
    pub fn lose_one(&self, hook: &str, what: &str) -> Result<()> {
        self.pair.lose(hook, &format!("{what} limit rate 1/day burst 1 packets"))
    }
}

/// Runs `test` across a path, without a challenge as its control and then with one. Returns both results.
pub fn with_control<T: Send>(
    mode: Mode,
    shape: Shape,
    test: impl Fn(&Path, &Scene) -> Result<T> + Sync,
) -> Result<[T; 2]> {
    let run = |challenge| {
        let path = Path::new(shape)?;
        let scene = Scene::on(
            path.pair.clone(),
            mode,
            &format!("rate = 1000\nchallenge = '{challenge}'"),
            "",
        )?;
        test(&path, &scene).with_context(|| format!("with challenge = {challenge}"))
    };
    Ok([run("off")?, run("always")?])
}

/// One of the values that `ss` shows for the only connection in `namespace`, such as `mss`.
pub fn socket_value(namespace: &Namespace, name: &str) -> Result<f64> {
    let socket = namespace.exec("ss", "-Htin state established")?;
    let value =
        socket.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix(':'));
    Ok(value.with_context(|| format!("no {name} in {socket}"))?.parse()?)
}
