//! Keeping the table that [`limiter_common::heavy`] describes.

use limiter_common::{
    counters::Counters,
    hash::SPREAD,
    heavy::{SETS, Spot, Tally, WAYS},
    state::Key,
    time::Span,
};

use crate::{
    clock,
    policy::settings,
    raw::{bounds::opaque, global::verified_once},
};

/// Past this many in one jiffy, only one outsider in [`SAMPLE`] gets to contend.
const FREE_CONTENDERS: u32 = 32;
const SAMPLE: u64 = 32;

/// An entry that has not been refused for this long gives way at once.
const STALE: Span = Span(60 * Span::SECOND.0);

#[inline(always)]
pub fn note_refusal(key: &Key, Spot { set, tag }: Spot, packets: u32, counters: &mut Counters) {
    let (heavy, jiffy) = (&mut counters.heavy, clock::jiffies() as u32);
    let tallies = &mut heavy.tallies[opaque(set.into()) as usize % SETS];
    if let Some(tally) = tallies.iter_mut().find(|tally| tally.tag == tag) {
        (tally.last, tally.refused) = (jiffy, tally.refused + u64::from(packets));
        return;
    }
    if heavy.jiffy != jiffy {
        (heavy.jiffy, heavy.contenders) = (jiffy, 0);
    }
    heavy.contenders += 1;
    if heavy.contenders <= FREE_CONTENDERS || dice(tag.into(), counters.totals.seen, SAMPLE) {
        core::hint::cold_path();
        contend(counters, key, set, tag, packets);
    }
}

/// True once in `sides`.
#[inline(always)]
fn dice(hash: u64, turn: u64, sides: u64) -> bool {
    (hash.wrapping_add(turn).wrapping_mul(SPREAD) >> 32).wrapping_mul(sides) >> 32 == 0
}

verified_once!(
    fn contend(counters: &mut Counters, key: &Key, set: u32, tag: u32, packets: u32) {
        let (heavy, seen) = (&mut counters.heavy, counters.totals.seen);
        let (set, now) = (opaque(set.into()) as usize % SETS, heavy.jiffy);
        let strength = |tally: &Tally| {
            let idle = u64::from(now.wrapping_sub(tally.last)).wrapping_mul(settings().jiffy.0);
            if idle > STALE.0 { 0 } else { tally.refused }
        };
        let (mut weakest, mut least) = (0, u64::MAX);
        for (way, tally) in heavy.tallies[set].iter().enumerate() {
            if strength(tally) < least {
                (weakest, least) = (way, strength(tally));
            }
        }
        // Even a count of one resists, so that a heavy key lasts until its second packet.
        // Squared, so that this throw does not follow from the one that let it contend.
        if least > 0 && !dice((!tag).into(), seen.wrapping_mul(seen), 4 * least) {
            return;
        }
        let way = opaque(weakest as u64) as usize % WAYS;
        let tally = &mut heavy.tallies[set][way];
        if least > 1 {
            tally.refused -= 1;
        } else {
            *tally = Tally { tag, last: now, refused: packets.into() };
            heavy.keys[set][way] = *key;
        }
    }
);
