//! A client, and an agent in front of a listener on its own host or in a container.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr, TcpStream},
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use limiter_testbed::{
    Agent, Connection, Container, Family, Listener, Namespace, PacketSender, Pair, wait_until,
    xdp::Mode,
};
use socket2::SockRef;

use crate::common::{Host, PORT};

pub const INNER_PORT: u16 = 80;
pub const CAP: usize = 4;
/// A refusal then shows at once.
pub const RULE: &str = "max_open = 4\naction = 'reject'";

/// Longer than any refusal stands.
const REST: Duration = Duration::from_millis(110);

/// Makes two tests of each function of a `Stage`, which between them have both homes and families.
macro_rules! at_each_home {
    ($($test:ident),+ $(,)?) => {
        at_each_home!(@ on_the_host Host V6 Native $($test)+);
        at_each_home!(@ in_a_container Container V4 Generic $($test)+);
    };
    (@ $module:ident $home:ident $family:ident $mode:ident $($test:ident)+) => {
        mod $module {
            use limiter_testbed::{Family, xdp::Mode};

            use crate::scene::{Home, Stage};
            $(
                #[test]
                #[ignore = "needs root: run `cargo xtask test`"]
                fn $test() -> anyhow::Result<()> {
                    super::$test(Stage::new(Home::$home, Family::$family, Mode::$mode)?)
                }
            )+
        }
    };
}

#[derive(Clone, Copy, Debug)]
pub enum Home {
    Host,
    Container,
}

/// All but the agent.
pub struct Stage {
    pub listener: Listener,
    pub container: Option<Container>,
    pub host: Host,
    pub family: Family,
}

impl Stage {
    pub fn new(home: Home, family: Family, mode: Mode) -> Result<Self> {
        let pair = Pair::new()?;
        // So that it takes replies from native XDP.
        pair.client.offload("client0", "gro on tx off")?;
        pair.server.offload("server0", "tx off")?;
        let (listener, container) = match home {
            Home::Host => (Listener::bind(&pair.server, PORT)?, None),
            Home::Container => {
                let container = Container::start(&pair.server, 2)?;
                container.publish(PORT, INNER_PORT)?;
                (Listener::bind(&container.namespace, INNER_PORT)?, Some(container))
            }
        };
        Ok(Self { listener, container, host: Host::on(pair)?.in_mode(mode), family })
    }

    pub fn on_the_host(mode: Mode) -> Result<Self> {
        Self::new(Home::Host, Family::V4, mode)
    }

    pub fn start(&self, rule: &str) -> Result<Agent> {
        self.start_with(rule, "")
    }

    pub fn start_with(&self, rule: &str, flags: &str) -> Result<Agent> {
        self.host.start_configured_with(&config(rule), flags)
    }

    pub fn reload(&self, rule: &str) -> Result<()> {
        self.host.reload(&config(rule))?.success().map(drop)
    }

    /// Where the listener is.
    pub fn home(&self) -> &Namespace {
        self.container.as_ref().map_or(&self.host.pair.server, |container| &container.namespace)
    }

    pub fn client(&self, number: u8) -> IpAddr {
        self.host.pair.link.client_ip(self.family, number)
    }

    pub fn server(&self) -> SocketAddr {
        self.host.pair.link.server(self.family, PORT)
    }

    /// The client's end, or `None` if it is rejected.
    pub fn dial(&self, client: u8) -> Result<Option<TcpStream>> {
        let is_refusal = |error: &io::Error| error.kind() == ErrorKind::ConnectionRefused;
        match self.host.pair.client.connect(self.client(client), self.server()) {
            Err(error) if error.downcast_ref().is_some_and(is_refusal) => Ok(None),
            connected => connected.map(Some),
        }
    }

    pub fn open(&self, client: u8, count: usize) -> Result<Vec<Connection>> {
        let open = |number| {
            let stream =
                self.dial(client)?.with_context(|| format!("connection {number} was refused"));
            self.listener.accept(stream?)
        };
        (1..=count).map(open).collect()
    }

    /// By a new look at the sockets.
    pub fn assert_full(&self, client: u8) -> Result<()> {
        sleep(REST);
        ensure!(self.dial(client)?.is_none(), "a connection got past the cap");
        Ok(())
    }

    /// Opens `count`, and finds that to be all that the client has room for.
    pub fn fill(&self, client: u8, count: usize) -> Result<Vec<Connection>> {
        sleep(REST);
        let connections = self.open(client, count)?;
        self.assert_full(client)?;
        Ok(connections)
    }

    /// The server's sockets in these states, as `ss` names them.
    pub fn sockets(&self, states: &str) -> Result<usize> {
        let states: String = states.split(' ').map(|state| format!(" state {state}")).collect();
        Ok(self.home().exec("ss", &format!("-Htn {states}"))?.lines().count())
    }

    pub fn wait_for_sockets(&self, states: &str, count: usize) -> Result<()> {
        wait_until(&format!("{count} sockets in {states}"), || Ok(self.sockets(states)? == count))
    }

    /// Until the server has only this many that are not closed on its side.
    pub fn wait_until_held(&self, count: usize) -> Result<()> {
        self.wait_for_sockets("established close-wait last-ack fin-wait-1 closing syn-recv", count)
    }

    pub fn send(&self, frames: &[Vec<u8>]) -> Result<()> {
        PacketSender::open(&self.host.pair.client, "client0")?.send(frames)
    }
}

/// `rest` follows the start of a rule for [`PORT`].
fn config(rest: &str) -> String {
    format!("reply_rate = 1000000\n[[rule]]\nname = 'web'\nport = {PORT}\n{rest}")
}

/// Closes it with a reset.
pub fn abort(stream: TcpStream) -> Result<()> {
    Ok(SockRef::from(&stream).set_linger(Some(Duration::ZERO))?)
}

/// What `explain` says that an address holds under the first cap.
pub fn held_by(agent: &Agent, address: IpAddr) -> Result<u64> {
    agent.report(&format!("explain {address}"))?["open"][0]["open"]
        .as_u64()
        .context("no cap applies")
}

pub fn is_blind(agent: &Agent) -> Result<bool> {
    Ok(agent.metric(r#"limiter_max_open_blind{rule="web"}"#)? == 1)
}
