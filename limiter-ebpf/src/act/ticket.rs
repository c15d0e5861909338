//! Telling a released frame from a new one, at a hook that sees both.
//!
//! Only the release program issues a [`Ticket`], just before the frame comes by. An exact copy from
//! outside could use it in that instant, but the released frame would then be judged in its place.

use limiter_common::{
    mark::{SPREAD, place},
    queue::{TICKETS, Ticket},
};

use crate::{
    parse::Packet,
    raw::{atomic::Word, frame::Frame, policy::settings, queue},
};

/// Several CPUs meet on one ticket only under receive packet steering.
const SWAP_ATTEMPTS: u32 = 4;

#[inline(always)]
pub fn of(frame: impl Frame, packet: &Packet) -> Ticket {
    let seeds = &settings().seeds;
    // The ports, and UDP's length and checksum or TCP's sequence number.
    let transport = frame.copy(packet.transport_offset.into()).map_or(0, u64::from_ne_bytes);
    let parts = [
        seeds.tag(packet.source, packet.family),
        seeds.tag(packet.destination, packet.family),
        transport,
        u64::from(frame.interface()) << 32 | u64::from(packet.length),
    ];
    let mix = |digest: u64, part: u64| (digest ^ part).wrapping_mul(seeds.units).rotate_left(32);
    Ticket((parts.into_iter().fold(SPREAD, mix) | Ticket::COUNT) & !Ticket::FOR_REQUESTS)
}

#[inline(always)]
pub fn for_requests(frame: impl Frame, packet: &Packet) -> Ticket {
    Ticket(of(frame, packet).0 | Ticket::FOR_REQUESTS)
}

#[inline(always)]
pub fn issue(ticket: Ticket) {
    update(ticket, |copies| Some(copies + 1));
    if ticket.0 & Ticket::FOR_REQUESTS != 0 {
        update(Ticket(ticket.0 & !Ticket::FOR_REQUESTS), |copies| Some(copies + 1));
    }
}

#[inline(always)]
pub fn redeem(ticket: Ticket) -> bool {
    update(ticket, |copies| copies.checked_sub(1))
}

/// A word of the table is a ticket, with the number of its copies in the low bits.
#[inline(always)]
fn update(ticket: Ticket, change: impl Fn(u64) -> Option<u64>) -> bool {
    let Some(word): Option<&Word> = queue::ticket(place(ticket.0, TICKETS)) else { return false };
    for _ in 0..SWAP_ATTEMPTS {
        let seen = word.get();
        let copies = if seen | Ticket::COUNT == ticket.0 { seen & Ticket::COUNT } else { 0 };
        let Some(copies) = change(copies) else { return false };
        if word.compare_and_swap(seen, (ticket.0 & !Ticket::COUNT) | (copies & Ticket::COUNT))
            == seen
        {
            return true;
        }
    }
    false
}
