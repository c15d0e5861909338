//! Both ends of a real TCP connection.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpStream};
use std::thread;

use anyhow::{Context, Result, ensure};
use socket2::{Domain, Protocol, Socket, Type};

use crate::{Namespace, PATIENCE};

/// For both families.
pub struct Listener(Socket);

impl Listener {
    pub fn bind(namespace: &Namespace, port: u16) -> Result<Self> {
        Self::with_protocol(namespace, port, Protocol::TCP)
    }

    pub fn with_protocol(namespace: &Namespace, port: u16, protocol: Protocol) -> Result<Self> {
        let socket =
            namespace.run(|| Ok(Socket::new(Domain::IPV6, Type::STREAM, Some(protocol))?))?;
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into())?;
        socket.listen(4096)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(socket))
    }

    /// The connection whose other end is `client`, which must be the next.
    pub fn accept(&self, client: TcpStream) -> Result<Connection> {
        Ok(Connection { client, server: self.accept_unknown()? })
    }

    /// The server's end of the next connection.
    pub fn accept_unknown(&self) -> Result<TcpStream> {
        Ok(self.0.accept().context("the server got no connection")?.0.into())
    }

    pub fn connect(&self, client: &Namespace, from: IpAddr, to: SocketAddr) -> Result<Connection> {
        self.accept(client.connect(from, to)?)
    }
}

pub struct Connection {
    pub client: TcpStream,
    pub server: TcpStream,
}

impl Connection {
    /// Sends `length` bytes each way at once, and compares what arrives.
    pub fn exchange(&self, length: usize) -> Result<()> {
        thread::scope(|scope| {
            let download = scope.spawn(|| transfer(&self.server, &self.client, length));
            transfer(&self.client, &self.server, length).context("uploading")?;
            download.join().expect("the download panicked").context("downloading")
        })
    }

    pub fn download(&self, length: usize) -> Result<()> {
        transfer(&self.server, &self.client, length)
    }

    /// Waits for both ends to be told, sending nothing.
    pub fn assert_reset(&self) -> Result<()> {
        for (name, mut end) in [("client", &self.client), ("server", &self.server)] {
            let outcome = end.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
            ensure!(outcome == Err(ErrorKind::ConnectionReset), "the {name} got {outcome:?}");
        }
        Ok(())
    }
}

fn transfer(mut from: &TcpStream, mut to: &TcpStream, length: usize) -> Result<()> {
    // Its length is a prime, so that no misplaced segment lands on the same bytes.
    let mut state = 1u32;
    let pattern: Vec<u8> = (0..length.min(100_003))
        .map(|_| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 24) as u8
        })
        .collect();
    let pieces =
        || (0..length).step_by(pattern.len()).map(|at| &pattern[..pattern.len().min(length - at)]);
    thread::scope(|scope| {
        let sending = scope.spawn(move || pieces().try_for_each(|piece| from.write_all(piece)));
        let mut buffer = vec![0; pattern.len()];
        for (number, piece) in pieces().enumerate() {
            to.read_exact(&mut buffer[..piece.len()]).with_context(|| format!("piece {number}"))?;
            ensure!(buffer[..piece.len()] == *piece, "piece {number} differs");
        }
        Ok(sending.join().expect("the sender panicked")?)
    })
}
