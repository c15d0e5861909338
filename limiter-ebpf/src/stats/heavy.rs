//! Keeping the tables of heavy keys that [`limiter_common::heavy`] describes.

use bytemuck::{Pod, Zeroable};
use limiter_common::{
    counters::Counters,
    hash::SPREAD,
    heavy::{self, HeavyTable, SETS, Spot, Tallies, Tally, WAYS},
    state::{Family, Key},
    time::Span,
};

use crate::{
    raw::{
        atomic::Word,
        bounds::opaque,
        global::{global_fn, number_argument},
    },
    shared::{
        clock,
        maps::{HEAVY_KEYS, SAMPLED_TALLIES},
        policy::settings,
        signals::signals,
    },
    wire::packet::Packet,
};

/// Once this many keys have tried to enter the table in one jiffy, only one in [`SAMPLE`] gets to try.
const FREE_CONTENDERS: u32 = 32;
const SAMPLE: u64 = 32;

/// An entry that has not been counted for this long is replaced at once.
const STALE: Span = Span(60 * Span::SECOND.0);

/// A key's attempt to enter a table.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Bid {
    /// A [`HeavyTable`].
    table: u32,
    packets: u32,
}
number_argument!(Bid);

#[inline(always)]
pub fn note_refusal(key: &Key, spot: Spot, packets: u32, counters: &mut Counters) {
    let (tallies, seen) = (&mut counters.heavy, counters.totals.seen);
    if add_to_known(tallies, spot, packets.into()) {
        return;
    }
    counters.outsiders.add(spot.tag, signals().sketch_epoch.get());
    let jiffy = clock::jiffies() as u32;
    if tallies.jiffy != jiffy {
        (tallies.jiffy, tallies.contenders) = (jiffy, 0);
    }
    tallies.contenders += 1;
    if tallies.contenders <= FREE_CONTENDERS || dice(spot.tag.into(), seen, SAMPLE) {
        core::hint::cold_path();
        contend(tallies, key, spot, Bid { table: HeavyTable::Refused as u32, packets }, seen);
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

/// Counts down to the next sample. Call it for every packet that a rule judges.
#[inline(always)]
pub fn sample(key: &Key, is_refused: bool, packets: u32, packet: &Packet, counters: &mut Counters) {
    // A refused key has been counted already, so only the hosts behind it could be news.
    if is_refused && !settings().has_wide_ipv4_keys && packet.family == Family::V4 {
        return;
    } else if let Some(skip) = counters.sampler.skip.checked_sub(1) {
        counters.sampler.skip = skip;
        return;
    }
    core::hint::cold_path();
    let weight = take_sample(counters);
    if !is_refused {
        sample_key(key, packets, weight, counters);
    }
    let table = if is_refused { HeavyTable::RefusedHosts } else { HeavyTable::PassedHosts };
    sample_host(key, Bid { table: table as u32, packets }, weight, packet, counters);
}

global_fn!(
    /// Returns how many packets the sample stands for.
    fn take_sample(counters: &mut Counters) -> u32 {
        counters.sampler.take(clock::jiffies() as u32, counters.totals.seen ^ settings().seeds.v6)
    }
);

global_fn!(
    fn sample_key(key: &Key, packets: u32, weight: u32, counters: &Counters) {
        note_sampled(key, Bid { table: HeavyTable::Passed as u32, packets }, weight, counters);
    }
);

global_fn!(
    fn sample_host(key: &Key, bid: Bid, weight: u32, packet: &Packet, counters: &Counters) {
        let ([first, second], [key_first, key_second]) = (packet.source.0, key.address.0);
        // If the source is the key's own address, it says nothing that the key does not.
        if (key_first ^ first) | (key_second ^ second) != 0 || key.family != packet.family {
            let host = Key { address: packet.source, rule: key.rule, family: packet.family };
            note_sampled(&host, bid, weight, counters);
        }
    }
);

/// The sample stands for `weight` packets. A key enters the table without that weight, or each forged
/// source in a flood would look like hundreds of packets.
#[inline(always)]
fn note_sampled(key: &Key, bid: Bid, weight: u32, counters: &Counters) {
    let tallies =
        heavy::sampled_index(bid.table).and_then(|index| SAMPLED_TALLIES.borrow_at(index));
    let (Some(mut tallies), spot) = (tallies, Spot::of(key, &settings().seeds)) else { return };
    if !add_to_known(tallies.get(), spot, u64::from(bid.packets) * u64::from(weight)) {
        tallies.get().jiffy = clock::jiffies() as u32;
        contend(tallies.get(), key, spot, bid, counters.totals.seen);
    }
}

/// True once in `sides` times.
#[inline(always)]
fn dice(hash: u64, turn: u64, sides: u64) -> bool {
    (hash.wrapping_add(turn).wrapping_mul(SPREAD) >> 32).wrapping_mul(sides) >> 32 == 0
}

global_fn!(
    /// Wears down the weakest entry of the key's set, and replaces that entry once its count is down to one.
    fn contend(tallies: &mut Tallies, key: &Key, spot: Spot, bid: Bid, seen: u64) {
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
        } else if let Some(keys) = HEAVY_KEYS.get(bid.table) {
            *tally = Tally { tag, last: now, packets: bid.packets.into() };
            Word::set_all(&keys[set][way], bytemuck::cast(*key));
        }
    }
);
