//! What NAT has made of a TCP connection. Its state there is no use, since a client can fool that.

use std::{
    fs, io,
    net::{IpAddr, SocketAddr},
    path::Path,
};

use limiter_common::tcp::ends::Ends;

use crate::host::netlink::{Netlink, attribute, find, nested, read};

const GET: u16 = (libc::NFNL_SUBSYS_CTNETLINK as u16) << 8 | 1;
/// The length of an `nfgenmsg`.
const HEADER: usize = 4;

const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const STATUS: u16 = 3;
const SEEN_REPLY: u32 = 2;
/// Within a tuple. Each pair has the source first.
const ADDRESSES: u16 = 1;
const V4: [u16; 2] = [1, 2];
const V6: [u16; 2] = [3, 4];
const TRANSPORT: u16 = 2;
const PROTOCOL: u16 = 1;
const PORTS: [u16; 2] = [2, 3];
const TCP: [u8; 1] = [libc::IPPROTO_TCP as u8];

pub struct Flow {
    pub ends: Ends,
    pub translated: Ends,
    pub is_answered: bool,
}

impl Flow {
    fn parse(message: &[u8]) -> Option<Self> {
        let attributes = message.get(HEADER..)?;
        let status = u32::from_be(read(find(attributes, &[STATUS])?, 0)?);
        Some(Self {
            ends: parse_tuple(find(attributes, &[ORIGINAL])?)?,
            translated: parse_tuple(find(attributes, &[REPLY])?)?.reversed(),
            is_answered: status & SEEN_REPLY != 0,
        })
    }
}

fn parse_tuple(tuple: &[u8]) -> Option<Ends> {
    find(tuple, &[TRANSPORT, PROTOCOL]).filter(|&protocol| protocol == TCP)?;
    let end = |side: usize| {
        let address = match find(tuple, &[ADDRESSES, V4[side]]) {
            Some(address) => IpAddr::from(read::<[u8; 4]>(address, 0)?),
            None => read::<[u8; 16]>(find(tuple, &[ADDRESSES, V6[side]])?, 0)?.into(),
        };
        let port = u16::from_be(read(find(tuple, &[TRANSPORT, PORTS[side]])?, 0)?);
        Some(SocketAddr::new(address, port))
    };
    Ends::between(end(0)?, end(1)?)
}

const COUNT: &str = "/proc/sys/net/netfilter/nf_conntrack_count";

/// If not, there is no NAT, and a question would load modules on a host that does without.
pub fn is_loaded() -> bool {
    Path::new(COUNT).exists()
}

/// Of any protocol.
pub fn flows() -> u64 {
    fs::read_to_string(COUNT).ok().and_then(|count| count.trim().parse().ok()).unwrap_or(0)
}

/// The first question may have to load a module, which takes longer than a new server can wait.
pub fn prepare() {
    if is_loaded() {
        Netlink::netfilter().and_then(|netlink| netlink.ask(GET, 0, &[0; HEADER])).ok();
    }
}

pub fn get(ends: &Ends) -> io::Result<Option<Flow>> {
    if flows() == 0 {
        return Ok(None);
    }
    let (mut addresses, mut transport) = (Vec::new(), vec![attribute(PROTOCOL, &TCP)]);
    for (side, end) in [ends.client(), ends.server()].into_iter().enumerate() {
        addresses.push(match end.ip() {
            IpAddr::V4(address) => attribute(V4[side], &address.octets()),
            IpAddr::V6(address) => attribute(V6[side], &address.octets()),
        });
        transport.push(attribute(PORTS[side], &end.port().to_be_bytes()));
    }
    let family = if ends.client().is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let tuple = nested(ORIGINAL, &[nested(ADDRESSES, &addresses), nested(TRANSPORT, &transport)]);
    match Netlink::netfilter()?.ask(GET, 0, &[&[family as u8, 0, 0, 0], &*tuple].concat()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        // The kernel also matches a flow's reply.
        answer => Ok(Flow::parse(&answer?).filter(|flow| flow.ends == *ends)),
    }
}

pub fn dump(mut visit: impl FnMut(Flow)) -> io::Result<()> {
    if flows() == 0 {
        return Ok(());
    }
    Netlink::netfilter()?
        .dump(GET, &[0; HEADER], |message| Flow::parse(message).into_iter().for_each(&mut visit))
}
