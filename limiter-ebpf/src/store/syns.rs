//! The latest SYNs, as digests. Noting one only writes, so a flood never waits for this memory.

use aya_ebpf::{macros::map, maps::Array};
use bytemuck::Zeroable;
use limiter_common::{hash::place, tcp::RECENT_SYNS as WORDS};

use crate::{
    policy::settings,
    raw::{atomic::Word, maps::MAPPABLE},
    wire::packet::Packet,
};

/// One source's SYNs go to only this many words, so that its flood displaces few of anyone else's.
const WORDS_A_SOURCE: u32 = 2048;

/// The agent sizes it once a rule needs it.
#[map]
static RECENT_SYNS: Array<Word> = Array::with_max_entries(1, MAPPABLE);

/// All zeros for a packet that is none.
#[derive(Clone, Copy, Zeroable)]
pub struct Syn {
    digest: u64,
    /// It is known for as long as either of these is left.
    places: [u32; 2],
}

impl Syn {
    #[inline(always)]
    pub fn new(packet: &Packet, ports: u32, sequence: u32) -> Self {
        let seeds = &settings().seeds;
        let source = seeds.hash(packet.source, packet.family);
        let ends = seeds.mix(seeds.mix(0, source), seeds.hash(packet.destination, packet.family));
        let digest = seeds.mix(ends, u64::from(ports) << 32 | u64::from(sequence));
        let (first, both) =
            (place(source, WORDS - WORDS_A_SOURCE), place(digest, WORDS_A_SOURCE.pow(2)));
        Self { digest, places: [first + both / WORDS_A_SOURCE, first + both % WORDS_A_SOURCE] }
    }

    #[inline(always)]
    pub fn note(&self) {
        let [first, second] = self.places;
        if self.digest != 0
            && let (Some(first), Some(second)) = (RECENT_SYNS.get(first), RECENT_SYNS.get(second))
        {
            first.set(self.digest);
            second.set(self.digest);
        }
    }

    #[inline(always)]
    pub fn was_noted(&self) -> bool {
        let is_at = |place| RECENT_SYNS.get(place).is_some_and(|word| word.get() == self.digest);
        self.digest != 0 && (is_at(self.places[0]) || is_at(self.places[1]))
    }
}
