//! A frame that is composed beside the packet, and then takes its place.

use bytemuck::{Zeroable, cast_slice};
use limiter_common::{
    state::{Address, Family},
    tcp::options::Options,
};
use network_types::{eth::EthHdr, ip::Ipv4Hdr};

use super::{checksum::Sum, packet::Packet};
use crate::raw::frame::Frame;

const HOP_LIMIT: u8 = 64;
const DONT_FRAGMENT: u8 = 0x40;

/// It must be in a map, because the stack is too small and allows no unaligned access.
#[derive(Zeroable)]
#[repr(C)]
pub struct Draft {
    /// With up to four VLAN tags.
    link: [u8; 32],
    network: [u32; 10],
    pub transport: [u32; 8],
    /// What follows the transport header.
    pub quote: [u32; 32],
    /// The TCP options of the packet that is being answered.
    pub options: Options,
}

impl Draft {
    /// Copies the packet's link header, with its addresses swapped. False unless the packet is unicast,
    /// since nothing else may be answered (RFC 1122, sections 3.2.2 and 4.2.3.10).
    #[inline(always)]
    pub fn address_to_sender(&mut self, frame: impl Frame, packet: &Packet) -> bool {
        let is_unicast = packet.kind.shows_port()
            && is_one_host(packet.source, packet.family)
            && is_one_host(packet.destination, packet.family);
        if !is_unicast || packet.is_l3 {
            return is_unicast;
        }
        let loaded = frame.load(0, packet.network_offset.into(), &mut self.link);
        self.turn_round();
        loaded && (self.link[0] | self.link[6]) & 1 == 0
    }

    #[inline(always)]
    pub fn turn_round(&mut self) {
        let (destination, rest) = self.link.split_at_mut(6);
        destination.iter_mut().zip(rest).for_each(|(ours, theirs)| core::mem::swap(ours, theirs));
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
        frame: impl Frame,
        packet: &Packet,
        transport_length: u32,
        data_length: u32,
    ) -> Option<u32> {
        let network = u32::from(packet.network_offset);
        let ip_length = packet.family.ip_header_length();
        let transport = network + ip_length;
        let data = transport + transport_length;
        let stored = frame.blank(data + data_length, packet.transport_offset.into())
            && (network < EthHdr::LEN as u32 || frame.store(0, network, &self.link))
            && frame.store(network, ip_length, cast_slice(&self.network))
            && frame.store(transport, transport_length, cast_slice(&self.transport));
        stored.then_some(data)
    }
}

/// A subnet's broadcast address cannot be told from here, but goes to every station.
#[inline(always)]
fn is_one_host(address: Address, family: Family) -> bool {
    let first_byte = address.0[0].to_ne_bytes()[0];
    let first_of_groups = if family == Family::V4 { 224 } else { 0xff };
    first_byte < first_of_groups && address.0[0] | address.0[1] != 0
}
