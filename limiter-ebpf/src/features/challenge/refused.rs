//! Noting a handshake that the rules have refused.
//!
//! Its client takes itself to be connected, and may be waiting for the server to speak. So the agent has to make
//! it try again, or repeat its reset.
//!
//! Ordering: `pending` is written last, as in a splice. A race can lose a count of a source's refusals,
//! which only lets it have one more entry.

use aya_ebpf::{macros::map, maps::Array};
use bytemuck::cast;
use limiter_common::{hash::place, state::Address, time::Moment};

use super::splice::table as splices;
use crate::{
    facts::Facts,
    raw::{atomic::Word, frame::Frame, global::global_fn},
    shared::policy::settings,
    wire::packet::Packet,
};

const PLACES: u32 = 1024;
/// The low bits of a [`Moment`] that make about a second.
const SECOND_BITS: u32 = 34;
/// In that time, so that one source with a store of cookies cannot fill the table.
const MOST_OF_A_SOURCE: u64 = 256;

/// By a hash of the source: the current second, with the count of its refusals in the low bits.
#[map]
static REFUSALS_BY_SOURCE: Array<Word> = Array::with_max_entries(PLACES, 0);

global_fn!(
    /// False if there is no room for it.
    pub fn note(frame: impl Frame, facts: &Facts, is_reset: bool) -> bool {
        let (packet, now) = (&facts.packet, facts.clock.now());
        // A client repeats data by itself.
        if packet.datagram_length > packet.header_length() + 1 {
            return true;
        }
        let refused = has_room(packet, now).then(|| splices::refused(packet.ends())).flatten();
        let Some(refused) = refused else { return false };
        if refused.pending() != Some(facts.handshake) {
            splices::note_route(frame, packet, refused);
            refused.heard.set(now.0);
        }
        refused.has_server_reset.set(is_reset.into());
        refused.pending.set_in_order(cast(facts.handshake));
        true
    }
);

/// An IPv6 source counts by its /64.
#[inline(always)]
fn has_room(packet: &Packet, now: Moment) -> bool {
    let hash = settings().seeds.hash(Address([packet.source.0[0], 0]), packet.family);
    let Some(word) = REFUSALS_BY_SOURCE.get(place(hash, PLACES)) else { return false };
    let second = now.0 >> SECOND_BITS << SECOND_BITS;
    let counted = word.get().max(second);
    word.set(counted + 1);
    counted - second < MOST_OF_A_SOURCE
}
