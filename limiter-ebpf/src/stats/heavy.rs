//! Keeping the table of heavy keys that [`limiter_common::heavy`] describes.
//!
//! Ordering: the agent may read a tally with a key that is torn or stale. That can spoil one line of one
//! report, and no verdict.

use limiter_common::{
    counters::Counters,
    hash::SPREAD,
    heavy::{SETS, Spot, Tallies, Tally, WAYS},
    state::Key,
    time::Span,
};

use crate::{
    raw::{atomic::Word, bounds::opaque, global::global_fn},
    shared::{clock, maps::HEAVY_KEYS, policy::settings, signals::signals},
};

/// Once this many keys have tried to enter the table in one jiffy, only one in [`SAMPLE`] gets to try.
const FREE_CONTENDERS: u32 = 32;
const SAMPLE: u64 = 32;

/// An entry that has not been counted for this long is replaced at once.
const STALE: Span = Span(60 * Span::SECOND.0);

/// For a key that a rule has refused.
#[inline(always)]
pub fn note_refusal(key: &Key, spot: Spot, packets: u32, counters: &mut Counters) {
    if !add_to_known(&mut counters.heavy, spot, packets.into()) {
        counters.outsiders.add(spot.tag, signals().sketch_epoch.get());
        try_to_enter(key, spot, packets, counters);
    }
}

/// For a source that is denied or banned. It stays out of the sketch, which is about the rules' keys.
#[inline(always)]
pub fn note_listed(key: &Key, packets: u32, counters: &mut Counters) {
    let spot = Spot::of(key, &settings().seeds);
    if !add_to_known(&mut counters.heavy, spot, packets.into()) {
        try_to_enter(key, spot, packets, counters);
    }
}

#[inline(always)]
fn try_to_enter(key: &Key, spot: Spot, packets: u32, counters: &mut Counters) {
    let (tallies, seen, jiffy) =
        (&mut counters.heavy, counters.totals.seen, clock::jiffies() as u32);
    if tallies.jiffy != jiffy {
        (tallies.jiffy, tallies.contenders) = (jiffy, 0);
    }
    tallies.contenders += 1;
    if tallies.contenders <= FREE_CONTENDERS || dice(spot.tag.into(), seen, SAMPLE) {
        core::hint::cold_path();
        contend(tallies, key, spot, packets, seen);
    }
}

/// False if the table lacks the key.
#[inline(always)]
fn add_to_known(tallies: &mut Tallies, Spot { set, tag }: Spot, packets: u64) -> bool {
    let set = &mut tallies.sets[opaque(set.into()) as usize % SETS];
    let Some(tally) = set.iter_mut().find(|tally| tally.tag == tag) else { return false };
    (tally.last, tally.packets) = (clock::jiffies() as u32, tally.packets + packets);
    true
}

/// True once in `sides` times.
#[inline(always)]
fn dice(hash: u64, turn: u64, sides: u64) -> bool {
    (hash.wrapping_add(turn).wrapping_mul(SPREAD) >> 32).wrapping_mul(sides) >> 32 == 0
}

global_fn!(
    /// Wears down the weakest entry of the key's set, and replaces that entry once its count is down to one.
    fn contend(tallies: &mut Tallies, key: &Key, spot: Spot, packets: u32, seen: u64) {
        let (set, tag, now) = (opaque(spot.set.into()) as usize % SETS, spot.tag, tallies.jiffy);
        let strength = |tally: &Tally| {
            let idle = u64::from(now.wrapping_sub(tally.last)).wrapping_mul(settings().jiffy.0);
            if idle > STALE.0 { 0 } else { tally.packets }
        };
        let (mut weakest, mut least) = (0, u64::MAX);
        for (way, tally) in tallies.sets[set].iter().enumerate() {
            if strength(tally) < least {
                (weakest, least) = (way, strength(tally));
            }
        }
        // Even a count of one resists, so that a heavy key lasts until its second packet. The turn is
        // squared, so that this throw does not follow from the one that let the key contend.
        if least > 0 && !dice((!tag).into(), seen.wrapping_mul(seen), 4 * least) {
            return;
        }
        let way = opaque(weakest as u64) as usize % WAYS;
        let tally = &mut tallies.sets[set][way];
        if least > 1 {
            tally.packets -= 1;
        } else if let Some(keys) = HEAVY_KEYS.get(0) {
            *tally = Tally { tag, last: now, packets: packets.into() };
            Word::set_all(&keys[set][way], bytemuck::cast(*key));
        }
    }
);
