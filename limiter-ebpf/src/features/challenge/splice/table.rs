//! The connections whose handshake we answered, and the secrets of their cookies.
//!
//! Nothing here evicts a splice. The agent removes those that are over, a little later.
//!
//! Ordering: `pending` and `shift` are written after the words that they vouch for, and `pending` is read
//! in order, ahead of `shift`. So no CPU finds an opening splice with neither, which would make it pass a
//! segment unshifted or remove the entry. Each of the other words stands alone, and the connection's next
//! segment renews it. The agent's copy may mix old words with new, so it reads `heard` again before it
//! removes an entry.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::Array};
use bytemuck::cast;
use limiter_common::{
    counters::Failure,
    tcp::{
        cookie::Issuer,
        ends::Ends,
        splice::{Route, Splice},
    },
};

use crate::{
    raw::{atomic::Word, frame::Frame, maps::lookup},
    shared::{
        clock,
        maps::{ISSUER, REFUSED, SPLICES},
    },
    wire::{packet::Packet, segment::Segment},
};

pub type LiveSplice = Splice<Word>;

/// The zeros that a new entry starts with. They would take too much of the stack.
#[map]
static BLANK_SPLICE: Array<LiveSplice> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn issuer() -> Option<&'static Issuer<Word>> {
    ISSUER.get(0)
}

#[inline(always)]
pub fn find(ends: Ends) -> Option<&'static LiveSplice> {
    lookup(&SPLICES, ends)
}

/// Makes an entry for these ends, unless they have one.
#[inline(always)]
pub fn reserve(ends: Ends) -> Result<(), Failure> {
    const E2BIG: i32 = -7;
    const EEXIST: i32 = -17;
    match BLANK_SPLICE.get(0).map(|blank| SPLICES.insert(ends, blank, BPF_NOEXIST.into())) {
        Some(Ok(()) | Err(EEXIST)) => Ok(()),
        Some(Err(E2BIG)) => Err(Failure::SplicesFull),
        _ => Err(Failure::Contended),
    }
}

/// The entry for a refused handshake, which this makes if need be.
#[inline(always)]
pub fn refused(ends: Ends) -> Option<&'static LiveSplice> {
    REFUSED.insert(&ends, BLANK_SPLICE.get(0)?, BPF_NOEXIST.into()).ok();
    lookup(&REFUSED, &ends)
}

/// Moves a pending handshake that the server has reset to the refused ones, so that the agent repeats the reset.
#[inline(always)]
pub fn note_closed_port(ends: Ends, splice: &LiveSplice) {
    splice.has_server_reset.set(1);
    splice.heard.set(clock::coarse_now().0);
    REFUSED.insert(&ends, splice, 0).ok();
    SPLICES.remove(&ends).ok();
}

/// `packet` is the client's.
#[inline(always)]
pub fn note_route(frame: impl Frame, packet: &Packet, splice: &LiveSplice) {
    let route = Route {
        interface: frame.interface(),
        tag: frame.stripped_tag(),
        link: frame.copy(0).unwrap_or_default(),
        link_length: packet.network_offset.into(),
        window: Segment::of(packet).map_or(0, |segment| segment.window),
        smaller_segment_size: 0,
    };
    Word::set_all(&splice.route, cast(route));
}

/// With a pin and no agent, the table would otherwise fill for good.
#[inline(always)]
pub fn remove_if_over_and_untended(ends: Ends, splice: &LiveSplice) {
    if splice.is_over()
        && splice.pending().is_none()
        && issuer().is_some_and(|issuer| issuer.lease_ends.get() < clock::coarse_now().0)
    {
        remove(ends);
    }
}

#[inline(always)]
pub fn remove(ends: Ends) {
    SPLICES.remove(ends).ok();
}
