//! A frame that is composed beside the packet, and then takes its place.

use bytemuck::cast_slice;
use limiter_common::state::Family;
use network_types::{
    eth::EthHdr,
    ip::{Ipv4Hdr, Ipv6Hdr},
};

use super::checksum::Sum;
use crate::{
    parse::Packet,
    raw::{frame::Frame, rewrite::Rewrite},
};

const HOP_LIMIT: u8 = 64;
const DONT_FRAGMENT: u8 = 0x40;

/// In a map, because the stack is too small and allows no unaligned access.
#[repr(C)]
pub struct Draft {
    /// With up to four VLAN tags.
    link: [u8; 32],
    network: [u32; 10],
    pub transport: [u32; 8],
    /// What follows the transport header.
    pub quote: [u32; 32],
}

impl Draft {
    /// Takes the packet's link header, turned round. False if it went to a group of stations.
    #[inline(always)]
    pub fn address_to_sender(&mut self, frame: impl Frame, packet: &Packet) -> bool {
        if packet.is_bare {
            return true;
        }
        let loaded = frame.load(0, packet.network_offset.into(), &mut self.link);
        let (destination, rest) = self.link.split_at_mut(6);
        destination.iter_mut().zip(rest).for_each(|(ours, theirs)| core::mem::swap(ours, theirs));
        loaded && (self.link[0] | self.link[6]) & 1 == 0
    }

    /// Fills in the IP header of a reply whose transport header and data have `length` bytes.
    #[inline(always)]
    pub fn enclose(&mut self, packet: &Packet, protocol: u8, length: u32) {
        let [from, to]: [[u32; 4]; 2] = bytemuck::cast([packet.destination, packet.source]);
        let word = u32::from_ne_bytes;
        if packet.family == Family::V4 {
            let [_, _, high, low] = (Ipv4Hdr::LEN as u32 + length).to_be_bytes();
            let mut header = [
                word([0x45, 0, high, low]),
                word([0, 0, DONT_FRAGMENT, 0]),
                word([HOP_LIMIT, protocol, 0, 0]),
                from[0],
                to[0],
            ];
            header[2] |= Sum::of(&header).in_second_half();
            self.network[..5].copy_from_slice(&header);
        } else {
            let [_, _, high, low] = length.to_be_bytes();
            self.network[0] = word([0x60, 0, 0, 0]);
            self.network[1] = word([high, low, protocol, HOP_LIMIT]);
            self.network[2..6].copy_from_slice(&from);
            self.network[6..].copy_from_slice(&to);
        }
    }

    /// Makes the frame these headers, and room for `data_length` more bytes. Returns where those go.
    #[inline(always)]
    pub fn replace(
        &self,
        frame: impl Rewrite,
        packet: &Packet,
        transport_length: u32,
        data_length: u32,
    ) -> Option<u32> {
        let network = u32::from(packet.network_offset);
        let ip_length =
            if packet.family == Family::V4 { Ipv4Hdr::LEN } else { Ipv6Hdr::LEN } as u32;
        let transport = network + ip_length;
        let data = transport + transport_length;
        let stored = frame.blank(data + data_length, packet.transport_offset.into())
            && (network < EthHdr::LEN as u32 || frame.store(0, network, &self.link))
            && frame.store(network, ip_length, cast_slice(&self.network))
            && frame.store(transport, transport_length, cast_slice(&self.transport));
        stored.then_some(data)
    }
}
