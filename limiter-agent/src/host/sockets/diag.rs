//! The TCP sockets of this network namespace, as `ss` lists and kills them.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use bytemuck::{Pod, Zeroable, bytes_of};
use ipnet::IpNet;
use limiter_common::{
    state::{Address, Family},
    tcp::ends::Ends,
};

use crate::host::netlink::{Netlink, attribute, read};

const LIST: u16 = 20;
const DESTROY: u16 = 21;
const BYTECODE: u16 = 1;
const PEER_IS_IN: u8 = 8;

const HALF_OPEN: u8 = 3;
const TIME_WAIT: u8 = 6;
const CLOSED: u8 = 7;
const LISTENING: u8 = 10;
/// All from ESTABLISHED to CLOSING, but those three.
const CONNECTED: u32 = 0xffe & !(1 << TIME_WAIT | 1 << CLOSED | 1 << LISTENING);
/// It marks what is left of an orphan in FIN-WAIT-2, too.
const TIME_WAIT_TIMER: u8 = 3;

/// The start of an `inet_diag_msg`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Socket {
    family: u8,
    state: u8,
    timer: u8,
    retransmissions: u8,
    id: Id,
}

/// An `inet_diag_sockid`, whose pairs have this host's end first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Id {
    ports: [[u8; 2]; 2],
    addresses: [[u8; 16]; 2],
    interface: u32,
    cookie: [u32; 2],
}

impl Socket {
    fn end(&self, index: usize) -> SocketAddr {
        let family = if self.family == libc::AF_INET as u8 { Family::V4 } else { Family::V6 };
        let address = Address::v6(self.id.addresses[index]).to_ip(family);
        SocketAddr::new(address, u16::from_be_bytes(self.id.ports[index]))
    }

    pub fn interface(&self) -> u32 {
        self.id.interface
    }

    pub fn is_half_open(&self) -> bool {
        self.state == HALF_OPEN
    }

    /// Its owner gets an error, and its peer a reset.
    pub fn destroy(&self) -> io::Result<()> {
        let request = request(self.family, u32::MAX, self.id);
        match Netlink::sock_diag()?.ask(DESTROY, libc::NLM_F_ACK, &request) {
            // It has gone by itself.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESTALE)) => {
                Ok(())
            }
            answer => answer.map(drop),
        }
    }
}

/// An `inet_diag_req_v2`.
fn request(family: u8, states: u32, id: Id) -> Vec<u8> {
    [&[family, libc::IPPROTO_TCP as u8, 0, 0], bytes_of(&states), bytes_of(&id)].concat()
}

fn list(states: u32, filter: &[u8], mut visit: impl FnMut(Socket)) -> io::Result<()> {
    let netlink = Netlink::sock_diag()?;
    [libc::AF_INET, libc::AF_INET6].into_iter().try_for_each(|family| {
        let body = [&request(family as u8, states, Id::zeroed()), filter].concat();
        netlink.dump(LIST, &body, |body| read(body, 0).into_iter().for_each(&mut visit))
    })
}

/// Each with its peer as the client, whoever opened it.
pub fn connections(peers: Option<IpNet>, mut visit: impl FnMut(Ends, Socket)) -> io::Result<()> {
    list(CONNECTED, &peers.map(filter).unwrap_or_default(), |socket| {
        if let Some(ends) = Ends::between(socket.end(1), socket.end(0))
            && socket.timer != TIME_WAIT_TIMER
        {
            visit(ends, socket);
        }
    })
}

pub fn listeners() -> io::Result<Vec<SocketAddr>> {
    let mut listeners = Vec::new();
    list(1 << LISTENING, &[], |socket| listeners.push(socket.end(0)))?;
    Ok(listeners)
}

/// A program of one test, which accepts by jumping to its end and refuses by jumping past that.
fn filter(peers: IpNet) -> Vec<u8> {
    let (family, address) = match peers.addr() {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    let (length, any_port) = (12 + address.len() as u8, -1i32);
    let test = [
        &[PEER_IS_IN, length][..],
        &(u16::from(length) + 4).to_ne_bytes(),
        &[family as u8, peers.prefix_len(), 0, 0],
        bytes_of(&any_port),
        &address,
    ];
    attribute(BYTECODE, &test.concat())
}
