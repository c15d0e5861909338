//! From the client to the server.

use bytemuck::{cast, cast_ref};
use limiter_common::{
    settings::PacketKind,
    state::{Address, Family},
    tcp::{
        cookie::Handshake,
        ends::Ends,
        options::Options,
        splice::{MOST_SYNS, SEEN, Shift, is_between, rescale},
    },
    time::Span,
};
use network_types::ip::{Ipv4Hdr, Ipv6Hdr};

use super::{
    decoy,
    scratch::{Scratch, advance, pass_if, replace},
    table::{self as splices, LiveSplice},
};
use crate::{
    raw::{frame::Frame, global::global_fn, tc::TcFrame},
    shared::clock,
    verdict::Action,
    wire::{
        checksum::Sum,
        options,
        packet::{Packet, TCP},
        parse,
        segment::{ACK, FIN, RST, SYN, Segment},
    },
};

/// The agent may release a held handshake this much before its time.
const EARLINESS: Span = Span(Span::SECOND.0 / 200);

#[inline(always)]
pub fn translate(frame: TcFrame, is_l3: bool, scratch: &mut Scratch) -> Action {
    if !parse::frame(frame, is_l3, &mut scratch.packet) {
        return Action::Pass;
    } else if scratch.packet.kind == PacketKind::PathMtuError {
        return pass_if(shift_quote(frame, &scratch.packet));
    } else if !scratch.take_segment() || scratch.segment.flags & SYN != 0 {
        return Action::Pass;
    }
    let Segment { sequence, acknowledgement, flags, .. } = scratch.segment;
    let Some(splice) = splices::find(scratch.packet.ends()) else {
        return Action::Pass;
    };
    if let Some(pending) = splice.pending()
        && flags & (ACK | RST) == ACK
        && acknowledgement == pending.cookie.wrapping_add(1)
    {
        note_route(frame, scratch, splice);
        let is_due = (clock::now() + EARLINESS).0 >= splice.heard.get();
        if !is_due || splice.syns_sent.fetch_add(1) >= MOST_SYNS {
            return Action::Drop;
        }
        return pass_if(make_syn(
            frame,
            scratch,
            cast(decoy::before(sequence, pending).unwrap_or(pending)),
        ));
    }
    let Some(shift) = splice.shift() else { return Action::Pass };
    track(scratch, splice);
    splices::remove_if_over_and_untended(scratch.packet.ends(), splice);
    pass_if(flags & ACK == 0 || shift_segment(frame, scratch, shift))
}

global_fn!(
    fn note_route(frame: TcFrame, scratch: &Scratch, splice: &LiveSplice) {
        splices::note_route(frame, &scratch.packet, splice);
    }
);

global_fn!(
    /// Rewrites the client's ACK into its original SYN. A SYN's window is never scaled (RFC 7323,
    /// section 2.2).
    fn make_syn(frame: TcFrame, scratch: &mut Scratch, handshake: u64) -> bool {
        let handshake: Handshake = cast(handshake);
        let offer = handshake.terms().offer();
        let window = rescale(scratch.segment.window, offer.scale().unwrap_or(0), 0);
        let syn = Segment {
            sequence: handshake.client,
            acknowledgement: 0,
            flags: SYN,
            window,
            ..scratch.segment
        };
        scratch.address_onward(frame) && replace(frame, scratch, &syn, offer)
    }
);

#[inline(always)]
fn track(Scratch { packet, segment, .. }: &Scratch, splice: &LiveSplice) {
    if segment.flags & RST != 0 {
        return splice.has_client_reset.set(1);
    }
    let (first, last) = (splice.client_acknowledged.get() as u32, splice.server_next.get() as u32);
    // Believe only a segment that acknowledges something in flight, which a blind forger cannot know
    // (RFC 5961, section 5.2).
    if is_between(first, segment.acknowledgement, last) {
        advance(&splice.client_acknowledged, segment.acknowledgement);
        advance(&splice.client_next, segment.end(packet));
        if segment.flags & FIN != 0 {
            splice.client_fin.set(SEEN | u64::from(segment.end(packet)));
        }
    }
}

#[inline(always)]
fn shift_segment(frame: TcFrame, scratch: &mut Scratch, shift: Shift) -> bool {
    let segment = scratch.segment;
    let acknowledgement = segment.acknowledgement.wrapping_add(shift.sequence);
    let window = rescale(segment.window, shift.unknown_scale, 0);
    scratch.renumber(frame, Segment { acknowledgement, window, ..segment })
        && (scratch.packet.options_length() == 0 || shift_sack(frame, scratch, shift.sequence))
}

global_fn!(
    /// SACK blocks hold the server's sequence numbers too (RFC 2018, section 3).
    fn shift_sack(frame: TcFrame, scratch: &mut Scratch, amount: u32) -> bool {
        let (packet, options) = (&scratch.packet, &mut scratch.draft.options);
        if !options::read(frame, packet, options) {
            return false;
        }
        let sum = |options: &Options| Sum::of(cast_ref::<_, [u32; 16]>(options));
        let (edges, old) = (find_sack(options), sum(options));
        options.shift_edges(cast(edges), amount);
        let new = sum(options);
        frame.store(options::offset(packet), packet.options_length(), &options.0)
            && scratch.mend_checksum(frame, old, new)
    }
);

global_fn!(
    fn find_sack(options: &Options) -> u64 {
        cast(options.sack_edges())
    }
);

global_fn!(
    /// The server ignores a path-MTU error unless it quotes a sequence number of its own (RFC 5927,
    /// section 4.1).
    fn shift_quote(frame: TcFrame, packet: &Packet) -> bool {
        let Some((ends, start)) = quoted_ends(frame, packet) else { return true };
        let Some(shift) = splices::find(ends).and_then(LiveSplice::shift) else { return true };
        let Some(old) = frame.copy::<[u8; 4]>(start + 4) else { return true };
        let new = u32::from_be_bytes(old).wrapping_add(shift.sequence).to_be_bytes();
        let [old_sum, new_sum] = [old, new].map(|bytes| Sum::of(&[u32::from_ne_bytes(bytes)]));
        const ICMP_CHECKSUM: u32 = 2;
        frame.store(start + 4, 4, &new)
            && frame.add_to_checksum(
                u32::from(packet.transport_offset) + ICMP_CHECKSUM,
                new_sum.less(old_sum),
            )
    }
);

/// Of the server's segment that an ICMP error quotes, and where its TCP header starts.
#[inline(always)]
fn quoted_ends(frame: TcFrame, packet: &Packet) -> Option<(Ends, u32)> {
    let (offset, family) = (packet.payload_offset.into(), packet.family);
    let (server, client, protocol, length) = if family == Family::V4 {
        let header: Ipv4Hdr = frame.copy(offset)?;
        (
            Address::v4(header.src_addr),
            Address::v4(header.dst_addr),
            header.proto,
            header.ihl().into(),
        )
    } else {
        let header: Ipv6Hdr = frame.copy(offset)?;
        (
            Address::v6(header.src_addr),
            Address::v6(header.dst_addr),
            header.next_hdr,
            Ipv6Hdr::LEN as u32,
        )
    };
    let ports = u32::from_ne_bytes(frame.copy(offset + length)?).rotate_left(16);
    (protocol == TCP).then_some((Ends { client, server, family, ports }, offset + length))
}
