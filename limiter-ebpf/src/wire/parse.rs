//! From a frame to a [`Packet`]. The parser is written once, and compiled for each [`Reader`].
//! `is_l3` says that the frame has no link header.

use bytemuck::Zeroable;
use limiter_common::settings::PacketKind;

use super::{
    ip, link,
    packet::Packet,
    reader::{Quick, Reader, Thorough},
};
use crate::raw::{frame::Frame, global::global_fn};

/// False for a frame that is not IP.
///
/// The first reader handles the untagged, unfragmented packets of which floods are made, with constant
/// offsets and no call. A reader that meets something it does not handle leaves the frame to the next.
#[inline(always)]
pub fn frame(frame: impl Frame, is_l3: bool, into: &mut Packet) -> bool {
    into.is_l3 = is_l3;
    if parse(Quick::<_, 0>(frame), is_l3, into) {
        return true;
    }
    core::hint::cold_path();
    parse_quickly(frame, is_l3, into) || parse_thoroughly(frame, is_l3, into)
}

global_fn!(
    fn parse_quickly(frame: impl Frame, is_l3: bool, into: &mut Packet) -> bool {
        parse(Quick::<_, 2>(frame), is_l3, into)
    }
);

global_fn!(
    fn parse_thoroughly(frame: impl Frame, is_l3: bool, into: &mut Packet) -> bool {
        parse(Thorough(frame), is_l3, into)
    }
);

/// The parser writes each field as soon as it has read it. That keeps few values in registers at once,
/// and so little on the stack.
#[inline(always)]
fn parse<R: Reader>(reader: R, is_l3: bool, packet: &mut Packet) -> bool {
    let link = if is_l3 { link::by_ip_version(reader) } else { link::ethernet(reader) };
    let unread = match link {
        Some((link::IPV4, offset)) if ip::v4(reader, offset, packet).is_some() => return true,
        Some((link::IPV6, offset)) if ip::v6(reader, offset, packet).is_some() => return true,
        Some((link::IPV4 | link::IPV6, _)) => PacketKind::Broken,
        // Linux strips any number of priority tags, so there may be a real packet in there.
        Some((ether_type, _)) if link::is_tag(ether_type) => PacketKind::HiddenSource,
        _ => return false,
    };
    if R::IS_THOROUGH {
        *packet = Packet { kind: unread, segments: 1, is_l3, ..Packet::zeroed() };
    }
    R::IS_THOROUGH
}
