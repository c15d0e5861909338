//! Whole TCP and UDP packets with no VLAN tag, option or extension header: one bounds check, and a few
//! comparisons. Only the source, kind, port and length are filled in.

use bytemuck::Zeroable;
use limiter_common::{
    settings::Kind,
    state::{Address, Family},
};

use super::{Packet, TCP, UDP, transport};
use crate::raw::frame::{Frame, Front};

#[inline(always)]
pub fn v4(frame: impl Frame) -> Option<Packet> {
    // As far as TCP's flags.
    let front = Front::<48>::of(frame)?;
    let masked = |word: u32, mask| word & u32::from_ne_bytes(mask);
    // The EtherType and the header's version and length; then the fragment's flag and offset.
    if masked(front.read::<_, 12>(), [0xff, 0xff, 0xff, 0])
        != u32::from_ne_bytes([0x08, 0, 0x45, 0])
        || masked(front.read::<_, 20>(), [0x3f, 0xff, 0, 0]) != 0
    {
        return None;
    }
    let length = u16::from_be(front.read::<_, 16>()).into();
    let kind = kind(front.read::<_, 23>(), length, 20, || front.read::<_, 47>())?;
    let source = Address::v4(front.read::<u32, 26>().to_ne_bytes());
    let port = u16::from_be(front.read::<_, 36>());
    Some(Packet { source, family: Family::V4, length, segments: 1, port, kind, ..Packet::zeroed() })
}

#[inline(always)]
pub fn v6(frame: impl Frame) -> Option<Packet> {
    let front = Front::<68>::of(frame)?;
    let start = front.read::<u32, 12>() & u32::from_ne_bytes([0xff, 0xff, 0xf0, 0]);
    if start != u32::from_ne_bytes([0x86, 0xdd, 0x60, 0]) {
        return None;
    }
    let length = 40 + u32::from(u16::from_be(front.read::<_, 18>()));
    let kind = kind(front.read::<_, 20>(), length, 40, || front.read::<_, 67>())?;
    let source = Address([front.read::<_, 22>(), front.read::<_, 30>()]);
    let port = u16::from_be(front.read::<_, 56>());
    Some(Packet { source, family: Family::V6, length, segments: 1, port, kind, ..Packet::zeroed() })
}

/// The lengths keep a frame's padding from posing as a port.
#[inline(always)]
fn kind(protocol: u8, length: u32, ip_header: u32, tcp_flags: impl FnOnce() -> u8) -> Option<Kind> {
    match protocol {
        UDP if length >= ip_header + 8 => Some(Kind::Udp),
        TCP if length >= ip_header + 20 => Some(transport::kind_of_tcp(tcp_flags())),
        _ => None,
    }
}
