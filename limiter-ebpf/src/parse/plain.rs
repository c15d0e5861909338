//! Whole TCP and UDP packets with no VLAN tag, option or extension header: one bounds check, and a few
//! comparisons. Only the source, kind, port and length are filled in.

use bytemuck::Zeroable;
use limiter_common::{
    settings::Kind,
    state::{Address, Family},
};

use super::{Packet, TCP, UDP, transport};
use crate::raw::frame::Frame;

/// The bytes at `offset`.
#[inline(always)]
fn at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    core::array::from_fn(|index| bytes[offset + index])
}

/// Up to TCP's flags.
const TRANSPORT: usize = 14;

#[inline(always)]
pub fn v4(frame: impl Frame) -> Option<Packet> {
    let bytes: [u8; 14 + 20 + TRANSPORT] = frame.peek(0)?;
    let word = |offset| u32::from_le_bytes(at(&bytes, offset));
    // The EtherType, then the version and the header's length.
    let is_v4 = word(12) & 0x00ff_ffff == u32::from_le_bytes([0x08, 0x00, 0x45, 0]);
    let is_whole = word(20) & u32::from_le_bytes([0x3f, 0xff, 0, 0]) == 0;
    if !(is_v4 && is_whole) {
        return None;
    }
    let length = u16::from_be_bytes(at(&bytes, 16)).into();
    finish((Address::v4(at(&bytes, 26)), Family::V4), length, 20, bytes[23], &bytes[34..])
}

#[inline(always)]
pub fn v6(frame: impl Frame) -> Option<Packet> {
    let bytes: [u8; 14 + 40 + TRANSPORT] = frame.peek(0)?;
    if u32::from_le_bytes(at(&bytes, 12)) & 0x00f0_ffff != u32::from_le_bytes([0x86, 0xdd, 0x60, 0]) {
        return None;
    }
    let length = 40 + u32::from(u16::from_be_bytes(at(&bytes, 18)));
    finish((Address::v6(at(&bytes, 22)), Family::V6), length, 40, bytes[20], &bytes[54..])
}

#[inline(always)]
fn finish(
    (source, family): (Address, Family),
    length: u32,
    header_length: u32,
    protocol: u8,
    transport: &[u8],
) -> Option<Packet> {
    // The lengths keep a frame's padding from posing as a port.
    let kind = match protocol {
        UDP if length >= header_length + 8 => Kind::Udp,
        TCP if length >= header_length + 20 => transport::kind_of_tcp(transport[13]),
        _ => return None,
    };
    let port = u16::from_be_bytes(at(transport, 2));
    Some(Packet { source, family, length, segments: 1, port, kind, ..Packet::zeroed() })
}
