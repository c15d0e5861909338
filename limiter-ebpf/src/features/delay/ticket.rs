//! Telling a released frame from a new one, at a hook that sees both.
//!
//! Only the release program issues a [`Ticket`], just before the frame comes by. An exact copy from
//! outside could use it in that instant, but the released frame would then be judged in its place.
//!
//! Ordering: each change is a compare-and-swap of one word, which vouches for no other.

use limiter_common::{
    hash::{SPREAD, place},
    queue::{self, Ticket},
};

use crate::{
    raw::{frame::Frame, global::global_fn},
    shared::{maps::TICKETS, policy::settings},
    wire::{
        hook::{Hook, Place},
        packet::Packet,
    },
};

/// Several CPUs meet on one ticket only under receive packet steering.
const SWAP_ATTEMPTS: u32 = 4;

#[inline(always)]
pub fn of(hook: Hook<impl Frame>, packet: &Packet) -> Ticket {
    match hook.place {
        Place::Driver => Ticket::NONE,
        Place::Stack => digest(hook.frame, packet),
        Place::Requests => Ticket(digest(hook.frame, packet).0 | Ticket::FOR_REQUESTS),
    }
}

global_fn!(
    fn digest(frame: impl Frame, packet: &Packet) -> Ticket {
        let seeds = &settings().seeds;
        // The ports, and UDP's length and checksum or TCP's sequence number.
        let transport = frame.copy(packet.transport_offset.into()).map_or(0, u64::from_ne_bytes);
        let parts = [
            seeds.hash(packet.source, packet.family),
            seeds.hash(packet.destination, packet.family),
            transport,
            u64::from(frame.interface()) << 32 | u64::from(packet.length),
        ];
        let digest = parts.into_iter().fold(SPREAD, |digest, part| seeds.mix(digest, part));
        Ticket((digest | Ticket::COUNT) & !Ticket::FOR_REQUESTS)
    }
);

#[inline(always)]
pub fn issue(ticket: Ticket) {
    change_copies(ticket.0, 1);
    if ticket.0 & Ticket::FOR_REQUESTS != 0 {
        change_copies(ticket.0 & !Ticket::FOR_REQUESTS, 1);
    }
}

/// True if the frame has been released. That uses its ticket up.
#[inline(always)]
pub fn redeem(hook: Hook<impl Frame>, packet: &Packet) -> bool {
    settings().holds && change_copies(of(hook, packet).0, -1)
}

#[inline(always)]
fn change_copies(ticket: u64, change: i64) -> bool {
    let Some(word) = TICKETS.get(place(ticket, queue::TICKETS)) else { return false };
    for _ in 0..SWAP_ATTEMPTS {
        let seen = word.get();
        let copies = if seen | Ticket::COUNT == ticket { seen & Ticket::COUNT } else { 0 };
        let Some(copies) = copies.checked_add_signed(change) else { return false };
        let changed = (ticket & !Ticket::COUNT) | (copies & Ticket::COUNT);
        if word.compare_and_swap(seen, changed) == seen {
            return true;
        }
    }
    false
}
