//! The TCP sockets of this network namespace, as `ss` lists and kills them.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use limiter_common::tcp::ends::Ends;
use netlink_packet_core::{DefaultNla, NLM_F_ACK, Parseable};
use netlink_packet_sock_diag::{
    constants::{AF_INET, AF_INET6, IPPROTO_TCP, TCP_SYN_RECV},
    inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags, Timer},
    message::{SockDiagDestroy, SockDiagMessage},
};

use crate::host::netlink::Netlink;

#[derive(Clone)]
pub struct Socket {
    family: u8,
    state: u8,
    id: SocketId,
}

impl Socket {
    /// The interface that the socket is bound to, or zero.
    pub fn interface(&self) -> u32 {
        self.id.interface_id
    }

    /// Whether it is in SYN-RECEIVED (RFC 9293, section 3.3.2).
    pub fn is_half_open(&self) -> bool {
        self.state == TCP_SYN_RECV
    }

    /// Aborts the connection: the socket's owner gets an error, and its peer a reset.
    pub fn destroy(&self) -> io::Result<()> {
        let request = request(self.family, StateFlags::all(), self.id.clone());
        match Netlink::sock_diag()?.ask(&SockDiagDestroy::new(request), NLM_F_ACK) {
            // The socket has closed already.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESTALE)) => {
                Ok(())
            }
            answer => answer.map(drop),
        }
    }
}

fn request(family: u8, states: StateFlags, socket_id: SocketId) -> SockDiagMessage {
    let (protocol, extensions) = (IPPROTO_TCP, ExtensionFlags::empty());
    SockDiagMessage::InetRequest(InetRequest { family, protocol, extensions, states, socket_id })
}

fn list(
    states: StateFlags,
    filter: Option<DefaultNla>,
    mut visit: impl FnMut(InetResponseHeader),
) -> io::Result<()> {
    let netlink = Netlink::sock_diag()?;
    [AF_INET, AF_INET6].into_iter().try_for_each(|family| {
        // A dump ignores the id, whatever its family.
        let request = request(family, states.clone(), SocketId::new_v4());
        netlink.dump_with(&request, filter.as_slice(), |message| {
            InetResponseHeader::parse(message).into_iter().for_each(&mut visit)
        })
    })
}

/// Visits each connection, or only those with `peers`. The peer is given as the client, whoever opened it.
pub fn connections(peers: Option<IpNet>, mut visit: impl FnMut(Ends, Socket)) -> io::Result<()> {
    let states = StateFlags::all() - StateFlags::TIME_WAIT - StateFlags::CLOSE - StateFlags::LISTEN;
    list(states, peers.map(filter), |found| {
        let InetResponseHeader { family, state, timer, socket_id: id, .. } = found;
        let peer = SocketAddr::new(id.destination_address, id.destination_port);
        // A socket in FIN-WAIT-2 that its owner has closed has this timer too, and counts as closed.
        if timer != Some(Timer::TimeWait)
            && let Some(ends) = Ends::between(peer, local_end(&id))
        {
            visit(ends, Socket { family, state, id });
        }
    })
}

pub fn listeners() -> io::Result<Vec<SocketAddr>> {
    let mut listeners = Vec::new();
    list(StateFlags::LISTEN, None, |found| listeners.push(local_end(&found.socket_id)))?;
    Ok(listeners)
}

fn local_end(id: &SocketId) -> SocketAddr {
    SocketAddr::new(id.source_address, id.source_port)
}

/// Bytecode with which the kernel leaves out the sockets of other peers. No crate models it.
///
/// It is one `inet_diag_bc_op` with an `inet_diag_hostcond`. The test accepts by jumping to the end of
/// the program, and refuses by jumping 4 bytes past the end.
fn filter(peers: IpNet) -> DefaultNla {
    const INET_DIAG_REQ_BYTECODE: u16 = 1;
    const INET_DIAG_BC_D_COND: u8 = 8;
    let (family, address) = match peers.addr() {
        IpAddr::V4(address) => (AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (AF_INET6, address.octets().to_vec()),
    };
    let (length, any_port) = (12 + address.len() as u8, -1i32);
    let test = [
        &[INET_DIAG_BC_D_COND, length][..],
        &(u16::from(length) + 4).to_ne_bytes(),
        &[family, peers.prefix_len(), 0, 0],
        &any_port.to_ne_bytes(),
        &address,
    ];
    DefaultNla::new(INET_DIAG_REQ_BYTECODE, test.concat())
}
