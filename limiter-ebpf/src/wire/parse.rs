//! From a frame to a [`Packet`]. The parser is written once, and compiled for each [`Reader`].
//! `is_l3` says that the frame has no link header.

use bytemuck::Zeroable;
use limiter_common::settings::PacketKind;

use super::{
    ip,
    link::{self, Payload},
    packet::Packet,
    reader::{Quick, Reader, Thorough},
};
use crate::raw::{frame::Frame, global::global_fn};

/// For the whole, untagged packets of which floods are made. Every offset is a constant, and `then`
/// is compiled once for each family, so the packet can stay in registers.
#[inline(always)]
pub fn plain<T>(frame: impl Frame, is_l3: bool, then: impl FnOnce(Packet) -> T) -> Option<T> {
    parse(Quick::<_, 0>(frame), is_l3, then)
}

/// False for a frame that is not IP.
#[inline(always)]
pub fn any(frame: impl Frame, is_l3: bool, into: &mut Packet) -> bool {
    plain(
        frame,
        is_l3,
        #[inline(always)]
        |packet| *into = packet,
    )
    .is_some()
        || parse_quickly(frame, is_l3, into)
        || parse_thoroughly(frame, is_l3, into)
}

global_fn!(
    fn parse_quickly(frame: impl Frame, is_l3: bool, into: &mut Packet) -> bool {
        parse(Quick::<_, 2>(frame), is_l3, |packet| *into = packet).is_some()
    }
);

global_fn!(
    fn parse_thoroughly(frame: impl Frame, is_l3: bool, into: &mut Packet) -> bool {
        parse(Thorough(frame), is_l3, |packet| *into = packet).is_some()
    }
);

#[inline(always)]
fn parse<R: Reader, T>(reader: R, is_l3: bool, then: impl FnOnce(Packet) -> T) -> Option<T> {
    let unread = |kind| Packet { kind, segments: 1, ..Packet::zeroed() };
    let conclude = #[inline(always)]
    |packet: Option<Packet>| {
        let packet = packet.unwrap_or(unread(PacketKind::Broken));
        if R::IS_THOROUGH || !packet.kind.is_unparsed() {
            return Some(then(Packet { is_l3, ..packet }));
        }
        None
    };
    match if is_l3 { (link::bare(reader)?, 0) } else { link::ethernet(reader)? } {
        (Payload::Ipv4, offset) => conclude(ip::v4(reader, offset)),
        (Payload::Ipv6, offset) => conclude(ip::v6(reader, offset)),
        // Linux strips any number of priority tags, so there may be a real packet in there.
        (Payload::MoreTags, _) => conclude(Some(unread(PacketKind::HiddenSource))),
    }
}
