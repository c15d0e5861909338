//! Reading a TCP header's options (RFC 9293, section 3.2).

use bytemuck::Zeroable;
use limiter_common::tcp::options::{Offer, Options};
use network_types::tcp::TcpHdr;

use super::packet::Packet;
use crate::raw::{frame::Frame, global::global_fn};

#[inline(always)]
pub fn offset(packet: &Packet) -> u32 {
    u32::from(packet.transport_offset) + TcpHdr::LEN as u32
}

#[inline(always)]
pub fn read(frame: impl Frame, packet: &Packet, into: &mut Options) -> bool {
    *into = Options::zeroed();
    packet.options_length() == 0 || frame.load(offset(packet), packet.options_length(), &mut into.0)
}

global_fn!(
    pub fn offer(options: &Options) -> Offer {
        options.offer()
    }
);
