//! How NAT has translated a TCP connection. Conntrack's TCP state is not read, since a client can fool it.

use std::{fs, io, net::SocketAddr, path::Path};

use limiter_common::tcp::ends::Ends;
use netlink_packet_core::{DefaultNla, Emitable, NLA_F_NESTED, Parseable, parse_u16_be};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage,
    NetfilterProtoFamily::{self, IPv4, IPv6, Unspec},
    conntrack::{
        ConntrackAttribute, ConntrackMessage, IPTuple, ProtoTuple, Protocol, Status, Tuple,
    },
};

use crate::host::netlink::{Netlink, attributes, find};

// The crate models none of these.
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_ZONE: u16 = 3;
const CTA_ZONE: u16 = 18;
const CTA_FILTER: u16 = 25;
const CTA_FILTER_ORIG_FLAGS: u16 = 1;
/// The protocol and both ports. The kernel's filter is not asked about addresses, since it compares IPv6 ones wrongly.
const BY_PORTS: u32 = 0b111_000;

/// Conntrack keeps each zone's flows apart, and a lookup sees only one zone. `ct zone set` chooses it.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub struct Zone(u16);

pub struct Flow {
    pub ends: Ends,
    pub translated: Ends,
    pub is_answered: bool,
}

impl Flow {
    fn parse(message: &[u8]) -> Option<Self> {
        let rest = &message[NetfilterHeader::parse(message).ok()?.buffer_len()..];
        let (mut original, mut reply, mut status) = (None, None, None);
        for attribute in attributes(rest) {
            match ConntrackAttribute::parse(&attribute) {
                Ok(ConntrackAttribute::CtaTupleOrig(tuple)) => original = Some(tcp_ends(tuple)?),
                Ok(ConntrackAttribute::CtaTupleReply(tuple)) => reply = Some(tcp_ends(tuple)?),
                Ok(ConntrackAttribute::CtaStatus(flags)) => status = Some(flags),
                _ => {}
            }
            // The kernel sends these three first, so a dump of 50,000 flows parses little else.
            if let (Some(ends), Some(reply), Some(status)) = (original, reply, status) {
                let is_answered = status.contains(Status::SeenReply);
                return Some(Self { ends, translated: reply.reversed(), is_answered });
            }
        }
        None
    }
}

/// `None` for a tuple of another protocol.
fn tcp_ends(tuple: Vec<Tuple>) -> Option<Ends> {
    let (mut addresses, mut ports, mut is_tcp) = ([None; 2], [None; 2], false);
    for part in tuple {
        match part {
            Tuple::Ip(fields) => fields.into_iter().for_each(|field| match field {
                IPTuple::SourceAddress(address) => addresses[0] = Some(address),
                IPTuple::DestinationAddress(address) => addresses[1] = Some(address),
                _ => {}
            }),
            Tuple::Proto(fields) => fields.into_iter().for_each(|field| match field {
                ProtoTuple::Protocol(protocol) => is_tcp = protocol == Protocol::Tcp,
                ProtoTuple::SourcePort(port) => ports[0] = Some(port),
                ProtoTuple::DestinationPort(port) => ports[1] = Some(port),
                _ => {}
            }),
            _ => {}
        }
    }
    let end = |side: usize| Some(SocketAddr::new(addresses[side]?, ports[side]?));
    Ends::between(end(0)?, end(1)?).filter(|_| is_tcp)
}

fn request(family: NetfilterProtoFamily, attributes: Vec<ConntrackAttribute>) -> NetfilterMessage {
    NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), ConntrackMessage::Get(attributes))
}

const COUNT: &str = "/proc/sys/net/netfilter/nf_conntrack_count";

/// Without conntrack there is no NAT, and a request would load modules that the host does not use.
pub fn is_loaded() -> bool {
    Path::new(COUNT).exists()
}

/// How many flows conntrack has, of all protocols.
pub fn flows() -> u64 {
    fs::read_to_string(COUNT).ok().and_then(|count| count.trim().parse().ok()).unwrap_or(0)
}

/// Sends a first request now. It may load a module, which takes longer than a new server can wait.
pub fn prepare() {
    if is_loaded() {
        Netlink::netfilter().and_then(|netlink| netlink.ask(&request(Unspec, Vec::new()), 0)).ok();
    }
}

fn original_tuple(ends: &Ends) -> NetfilterMessage {
    let (client, server) = (ends.client(), ends.server());
    let tuple = ConntrackAttribute::CtaTupleOrig(vec![
        Tuple::Ip(vec![
            IPTuple::SourceAddress(client.ip()),
            IPTuple::DestinationAddress(server.ip()),
        ]),
        Tuple::Proto(vec![
            ProtoTuple::Protocol(Protocol::Tcp),
            ProtoTuple::SourcePort(client.port()),
            ProtoTuple::DestinationPort(server.port()),
        ]),
    ]);
    request(if client.is_ipv4() { IPv4 } else { IPv6 }, vec![tuple])
}

pub fn get(ends: &Ends, zone: Zone) -> io::Result<Option<Flow>> {
    // A kernel without zones refuses the attribute.
    let zone = (zone.0 != 0).then(|| DefaultNla::new(CTA_ZONE, zone.0.to_be_bytes().into()));
    match Netlink::netfilter()?.ask_with(&original_tuple(ends), zone.as_slice(), 0) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        // The kernel also finds a flow whose reply direction has these ends.
        answer => Ok(Flow::parse(&answer?).filter(|flow| flow.ends == *ends)),
    }
}

/// Like [`get`], in every zone. The kernel goes through all of its flows for this.
pub fn search(ends: &Ends) -> io::Result<Option<(Flow, Zone)>> {
    let flags = DefaultNla::new(CTA_FILTER_ORIG_FLAGS, BY_PORTS.to_ne_bytes().into());
    let mut filter = vec![0; flags.buffer_len()];
    flags.emit(&mut filter);
    let zone_of = |message: &[u8]| {
        let rest = &message[NetfilterHeader::parse(message).ok()?.buffer_len()..];
        let zone = find(rest, &[CTA_ZONE]).or(find(rest, &[CTA_TUPLE_ORIG, CTA_TUPLE_ZONE]))?;
        parse_u16_be(zone).ok().map(Zone)
    };
    let (mut found, filter) = (None, DefaultNla::new(CTA_FILTER | NLA_F_NESTED, filter));
    Netlink::netfilter()?.dump_with(&original_tuple(ends), &[filter], |message| {
        if let Some(flow) = Flow::parse(message).filter(|flow| flow.ends == *ends) {
            found = Some((flow, zone_of(message).unwrap_or_default()));
        }
    })?;
    Ok(found)
}

pub fn dump(mut visit: impl FnMut(Flow)) -> io::Result<()> {
    if flows() == 0 {
        return Ok(());
    }
    Netlink::netfilter()?.dump(&request(Unspec, Vec::new()), |message| {
        Flow::parse(message).into_iter().for_each(&mut visit)
    })
}
