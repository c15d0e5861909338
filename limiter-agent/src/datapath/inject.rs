//! Sending TCP segments of the agent's own, by running a program that redirects them.

use std::os::fd::AsFd;

use anyhow::{Context, Result};
use etherparse::{
    EtherType, Icmpv4Type, Icmpv6Type, IpHeaders, PacketBuilder, PacketBuilderStep, TcpHeader,
    icmpv4::DestUnreachableHeader,
};
use limiter_common::{
    state::Family,
    tcp::{ends::Ends, splice::Injection},
};

use super::{
    object::{Program, Programs},
    sys,
};

const HOP_LIMIT: u8 = 64;
const LARGEST_USUAL_SEGMENT: usize = 8960;

pub type Tcp = PacketBuilderStep<TcpHeader>;

/// From the client of `ends`, with no flags yet.
pub fn segment(ends: &Ends, sequence: u32, window: u16) -> Tcp {
    ip_header(ends).tcp(ends.client_port(), ends.server_port(), sequence, window)
}

fn ip_header(ends: &Ends) -> PacketBuilderStep<IpHeaders> {
    let [from, to]: [[u8; 16]; 2] = bytemuck::cast([ends.client, ends.server]);
    match ends.family {
        Family::V4 => {
            let short = |[a, b, c, d, ..]: [u8; 16]| [a, b, c, d];
            PacketBuilder::ipv4(short(from), short(to), HOP_LIMIT)
        }
        _ => PacketBuilder::ipv6(from, to, HOP_LIMIT),
    }
}

/// It has no source.
pub fn ethernet(destination: [u8; 6], family: Family) -> Vec<u8> {
    let kind = if family == Family::V4 { EtherType::IPV4 } else { EtherType::IPV6 };
    [&destination[..], &[0; 6], &kind.0.to_be_bytes()].concat()
}

pub fn frame(mut link_header: Vec<u8>, segment: Tcp, way: Injection) -> Vec<u8> {
    segment.write(&mut link_header, &[]).expect("a bare segment fits any IP packet");
    [&link_header, bytemuck::bytes_of(&way)].concat()
}

/// An ICMP error from the server of `ends`, which says that the client's `segment` would have had to fit `size`.
pub fn too_big(
    mut link_header: Vec<u8>,
    ends: &Ends,
    segment: Tcp,
    size: u16,
    way: Injection,
) -> Vec<u8> {
    /// No IPv6 host goes below it (RFC 8201, section 4).
    const SMALLEST_IPV6_MTU: u32 = 1280;
    let mtu = u32::from(size) + ends.family.ip_header_length() + TcpHeader::MIN_LEN as u32;
    let mut quote = Vec::new();
    segment.write(&mut quote, &[0; LARGEST_USUAL_SEGMENT]).expect("that fits an IP packet");
    quote.truncate(quote.len() - LARGEST_USUAL_SEGMENT);
    let ip = ip_header(&ends.reversed());
    let written = match ends.family {
        Family::V4 => {
            let cause = DestUnreachableHeader::FragmentationNeeded { next_hop_mtu: mtu as u16 };
            ip.icmpv4(Icmpv4Type::DestinationUnreachable(cause)).write(&mut link_header, &quote)
        }
        _ => ip
            .icmpv6(Icmpv6Type::PacketTooBig { mtu: mtu.max(SMALLEST_IPV6_MTU) })
            .write(&mut link_header, &quote),
    };
    written.expect("two headers fit any IP packet");
    [&link_header, bytemuck::bytes_of(&way)].concat()
}

pub struct Injector(Program);

impl Injector {
    pub fn new(programs: &Programs) -> Result<Self> {
        programs.get("limiter_inject").map(Self)
    }

    /// For a [`frame`]. False if the interface would not take it.
    pub fn send(&self, mut frame: Vec<u8>) -> Result<bool> {
        Ok(sys::test_run(self.0.as_fd(), &mut frame).context("cannot send a segment")? != 0)
    }
}
