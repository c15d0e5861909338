//! The clients that have lately sent data with their SYN (RFC 7413).
//!
//! Such a client repeats the data at once, in the segment that brings its cookie back. Anyone else's data is
//! not checked for a cookie, since that would cost two hashes, and some would pass by chance.
//!
//! Ordering: each word stands alone, and is written a round trip before the ACK that needs it.

use aya_ebpf::{macros::map, maps::Array};
use limiter_common::{hash::place, tcp::cookie::Epoch};

use crate::{raw::atomic::Word, shared::policy::settings, wire::packet::Packet};

const PLACES: u32 = 1024;

/// By a hash of the source, the last [`Epoch`] of such a SYN. A flood of them pushes out no client.
#[map]
static SYNS_WITH_DATA: Array<Word> = Array::with_max_entries(PLACES, 0);

#[inline(always)]
fn word(packet: &Packet) -> Option<&'static Word> {
    SYNS_WITH_DATA.get(place(settings().seeds.hash(packet.source, packet.family), PLACES))
}

#[inline(always)]
pub fn note(syn: &Packet, now: Epoch) {
    if syn.payload_length() > 0 {
        word(syn).filter(|word| word.get() < now.0).inspect(|word| word.set(now.0));
    }
}

/// Whether a segment with this much data may bring a cookie back. Our window is zero, which any client may
/// probe with one byte (RFC 9293, section 3.8.6.1).
#[inline(always)]
pub fn allows_length(ack: &Packet, now: Epoch) -> bool {
    ack.payload_length() <= 1 || word(ack).is_some_and(|word| now.honours(Epoch(word.get())))
}
