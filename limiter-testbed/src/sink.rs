//! A UDP server that counts what reaches it.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv6Addr, UdpSocket};

use anyhow::{Context, Result};
use nix::sys::socket::{setsockopt, sockopt};

use crate::{Namespace, wait_until};

/// Datagrams wait in the socket until they are counted. This holds about 100,000 small ones.
const QUEUE_BYTES: usize = 64 << 20;

/// Listens on one port, on every IPv4 and IPv6 address of a namespace.
pub struct UdpSink {
    socket: UdpSocket,
    by_source: HashMap<IpAddr, u64>,
}

impl UdpSink {
    pub fn bind(namespace: &Namespace, port: u16) -> Result<Self> {
        let socket = namespace.run(|| Ok(UdpSocket::bind((Ipv6Addr::UNSPECIFIED, port))?))?;
        socket.set_nonblocking(true)?;
        setsockopt(&socket, sockopt::RcvBufForce, &QUEUE_BYTES)?;
        Ok(Self { socket, by_source: HashMap::new() })
    }

    /// How many datagrams have arrived so far.
    pub fn count(&mut self) -> Result<u64> {
        self.drain()?;
        Ok(self.by_source.values().sum())
    }

    pub fn count_from(&mut self, source: IpAddr) -> Result<u64> {
        self.drain()?;
        Ok(self.by_source.get(&source).copied().unwrap_or(0))
    }

    /// Waits until at least `expected` datagrams have arrived, and returns how many have.
    pub fn wait_for(&mut self, expected: u64) -> Result<u64> {
        wait_until(&format!("{expected} datagrams"), || Ok(self.count()? >= expected))
            .with_context(|| format!("received {:?}", self.by_source))?;
        self.count()
    }

    fn drain(&mut self) -> Result<()> {
        loop {
            match self.socket.recv_from(&mut [0]) {
                Ok((_, from)) => *self.by_source.entry(from.ip().to_canonical()).or_default() += 1,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }
}
