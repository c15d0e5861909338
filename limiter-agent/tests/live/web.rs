//! An nginx behind the agent, and its clients.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

use anyhow::{Context, Result};
use limiter_testbed::{Agent, Family, Namespace, Nginx, PATIENCE, Pair, xdp::Mode};

use crate::common::{Host, PORT};

pub const TWO_LOGINS: &str =
    "--port 8080 --unit requests --path /login --rate 2/hour --action respond";

pub struct Site {
    pub agent: Agent,
    pub nginx: Nginx,
    pub pair: Pair,
}

impl Site {
    pub fn new(mode: Mode, flags: &str) -> Result<Self> {
        let host = Host::new()?.in_mode(mode);
        let nginx = Nginx::start(&host.pair.server, "", "")?;
        Ok(Self { agent: host.start(flags)?, nginx, pair: host.pair })
    }

    pub fn address(&self, family: Family) -> SocketAddr {
        self.pair.link.server(family, PORT)
    }

    pub fn connect(&self, family: Family) -> Result<TcpStream> {
        self.pair.client.connect(self.pair.link.client_ip(family, 0), self.address(family))
    }

    /// The status of each of `count` requests for `/login`.
    pub fn statuses(&self, family: Family, count: usize) -> Result<Vec<u16>> {
        (0..count).map(|_| get(&mut self.connect(family)?, "/login")).collect()
    }

    /// How many connections the server has, in any state but TIME-WAIT.
    pub fn server_sockets(&self) -> Result<usize> {
        Ok(self.pair.server.exec("ss", "-Htn state connected exclude time-wait")?.lines().count())
    }
}

/// Returns the status.
pub fn get(stream: &mut TcpStream, target: &str) -> Result<u16> {
    send(stream, &format!("GET {target} HTTP/1.1\r\nHost: test\r\n\r\n"))
}

/// Returns the status.
pub fn send(stream: &mut TcpStream, request: &str) -> Result<u16> {
    stream.set_read_timeout(stream.read_timeout()?.or(Some(PATIENCE)))?;
    stream.write_all(request.as_bytes())?;
    let mut response = String::new();
    let is_whole = |response: &str| {
        let (head, body) = response.split_once("\r\n\r\n")?;
        let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: "))?;
        Some(length.parse() == Ok(body.len()))
    };
    while is_whole(&response) != Some(true) {
        let mut buffer = [0; 2048];
        let length = stream.read(&mut buffer)?;
        anyhow::ensure!(length > 0, "the connection closed after {response:?}");
        response += std::str::from_utf8(&buffer[..length])?;
    }
    Ok(response.split(' ').nth(1).context("no status")?.parse()?)
}

/// With no configuration, so that no proxy of the developer's is used.
pub fn curl(namespace: &Namespace, args: &str) -> Result<String> {
    namespace.exec(
        "curl",
        &format!("-q --noproxy * --silent --show-error --globoff --max-time 20 {args}"),
    )
}
