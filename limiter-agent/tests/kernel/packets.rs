//! Frames, layer by layer, including ones that no well-behaved stack would send.

use std::net::{IpAddr, Ipv4Addr};

use etherparse::{IpNumber, Ipv4Header, Ipv6Header, TcpHeader, UdpHeader};

pub const CLIENT: &str = "192.0.2.1";
pub const CLIENT_V6: &str = "2001:db8:1::1";
pub const SERVER: &str = "198.51.100.1";
pub const SERVER_V6: &str = "2001:db8:ffff::1";
const CLIENT_PORT: u16 = 40_000;

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const ICMPV6: u8 = 58;
pub const HOP_BY_HOP: u8 = 0;
pub const ROUTING: u8 = 43;
pub const DESTINATION_OPTIONS: u8 = 60;

/// What an IP header carries.
#[derive(Clone)]
pub struct Payload {
    pub protocol: u8,
    pub bytes: Vec<u8>,
}

pub fn udp(port: u16, data: usize) -> Payload {
    let header = UdpHeader::without_ipv4_checksum(CLIENT_PORT, port, data).unwrap();
    Payload { protocol: UDP, bytes: [&header.to_bytes()[..], &vec![0; data]].concat() }
}

pub fn tcp(port: u16, set_flags: impl FnOnce(&mut TcpHeader)) -> Payload {
    let mut header = TcpHeader::new(CLIENT_PORT, port, 1000, 512);
    set_flags(&mut header);
    Payload { protocol: TCP, bytes: header.to_bytes().to_vec() }
}

pub fn syn(port: u16) -> Payload {
    tcp(port, |header| header.syn = true)
}

pub fn ack(port: u16) -> Payload {
    tcp(port, |header| header.ack = true)
}

pub fn icmp(protocol: u8, kind: u8, code: u8) -> Payload {
    Payload { protocol, bytes: vec![kind, code, 0, 0, 0, 0, 0, 0] }
}

impl Payload {
    fn behind(self, protocol: u8, size: usize, start: [u8; 3]) -> Self {
        let mut bytes = [&[self.protocol][..], &start].concat();
        bytes.resize(size, 0);
        Self { protocol, bytes: [bytes, self.bytes].concat() }
    }

    pub fn behind_extension(self, protocol: u8, size: usize) -> Self {
        self.behind(protocol, size, [(size / 8 - 1) as u8, 0, 0])
    }

    pub fn behind_options(self, count: usize, size: usize) -> Self {
        (0..count).fold(self, |payload, _| payload.behind_extension(DESTINATION_OPTIONS, size))
    }

    pub fn authenticated(self) -> Self {
        self.behind(51, 24, [4, 0, 0])
    }

    pub fn v6_fragment(self, offset: u16, more: bool) -> Self {
        let [high, low] = (offset | u16::from(more)).to_be_bytes();
        self.behind(44, 8, [0, high, low])
    }

    /// Changes the source port of TCP or UDP.
    pub fn sent_from(mut self, port: u16) -> Self {
        self.bytes[..2].copy_from_slice(&port.to_be_bytes());
        self
    }

    pub fn cut(mut self, length: usize) -> Self {
        self.bytes.truncate(length);
        self
    }

    /// In a frame to the server of the source's family.
    pub fn from(self, source: &str) -> Vec<u8> {
        self.between(source, server_for(source))
    }

    pub fn between(self, source: &str, destination: &str) -> Vec<u8> {
        match (source.parse().unwrap(), destination.parse().unwrap()) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => self.in_v4(|header| {
                (header.source, header.destination) = (source.octets(), destination.octets());
            }),
            (IpAddr::V6(source), IpAddr::V6(destination)) => {
                let header = Ipv6Header {
                    payload_length: self.bytes.len() as u16,
                    next_header: IpNumber(self.protocol),
                    hop_limit: 64,
                    source: source.octets(),
                    destination: destination.octets(),
                    ..Ipv6Header::default()
                };
                ethernet(0x86dd, &[&header.to_bytes()[..], &self.bytes].concat())
            }
            _ => panic!("{source} and {destination} are of different families"),
        }
    }

    /// In an IPv4 frame from [`CLIENT`] to [`SERVER`].
    pub fn in_v4(self, adjust: impl FnOnce(&mut Ipv4Header)) -> Vec<u8> {
        let [source, destination] =
            [CLIENT, SERVER].map(|address| address.parse::<Ipv4Addr>().unwrap().octets());
        let mut header =
            Ipv4Header::new(0, 64, IpNumber(self.protocol), source, destination).unwrap();
        adjust(&mut header);
        header.set_payload_len(self.bytes.len()).unwrap();
        header.header_checksum = header.calc_header_checksum();
        ethernet(0x0800, &[&header.to_bytes()[..], &self.bytes].concat())
    }

    pub fn v4_fragment(self, offset: u16, more: bool) -> Vec<u8> {
        Datagram::new(CLIENT, 0).fragment(self, offset, more)
    }
}

/// What the fragments of one datagram have in common.
#[derive(Clone, Copy)]
pub struct Datagram<'a> {
    pub source: &'a str,
    pub destination: &'a str,
    pub id: u32,
}

impl<'a> Datagram<'a> {
    /// To the server of the source's family.
    pub fn new(source: &'a str, id: u32) -> Self {
        Self { source, destination: server_for(source), id }
    }

    pub fn first(self, payload: Payload) -> Vec<u8> {
        self.fragment(payload, 0, true)
    }

    pub fn later(self, protocol: u8, offset: u16, length: usize) -> Vec<u8> {
        self.fragment(Payload { protocol, bytes: vec![0; length] }, offset, true)
    }

    pub fn last(self, protocol: u8, offset: u16, length: usize) -> Vec<u8> {
        self.fragment(Payload { protocol, bytes: vec![0; length] }, offset, false)
    }

    pub fn fragment(self, payload: Payload, offset: u16, more: bool) -> Vec<u8> {
        let (Ok(source), Ok(destination)) = (self.source.parse(), self.destination.parse()) else {
            let mut fragment = payload.v6_fragment(offset, more);
            fragment.bytes[4..8].copy_from_slice(&self.id.to_be_bytes());
            return fragment.between(self.source, self.destination);
        };
        payload.in_v4(|header| {
            [header.source, header.destination] =
                [source, destination].map(|address: Ipv4Addr| address.octets());
            header.identification = self.id.try_into().unwrap();
            header.dont_fragment = false;
            header.more_fragments = more;
            header.fragment_offset = (offset / 8).try_into().unwrap();
        })
    }
}

fn server_for(source: &str) -> &'static str {
    if source.contains(':') { SERVER_V6 } else { SERVER }
}

/// Changes an untagged IPv6 frame.
pub fn with_hop_limit(hop_limit: u8, mut frame: Vec<u8>) -> Vec<u8> {
    frame[14 + 7] = hop_limit;
    frame
}

pub fn ethernet(ether_type: u16, payload: &[u8]) -> Vec<u8> {
    [&[2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1][..], &ether_type.to_be_bytes(), payload].concat()
}

/// With a VLAN tag of each type, the outermost first.
pub fn tagged(types: &[u16], frame: Vec<u8>) -> Vec<u8> {
    let tags = types.iter().flat_map(|tag| [tag.to_be_bytes(), 7u16.to_be_bytes()].concat());
    [&frame[..12], &tags.collect::<Vec<_>>(), &frame[12..]].concat()
}
