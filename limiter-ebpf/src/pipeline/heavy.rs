//! Keeping the tables that [`limiter_common::heavy`] describes.

use aya_ebpf::macros::map;
use limiter_common::{
    counters::Counters,
    hash::SPREAD,
    heavy::{HeavyKeys, SETS, Spot, Tally, WAYS},
    state::{Address, Family, Key},
    time::Span,
};

use crate::{
    clock,
    policy::settings,
    raw::{bounds::opaque, global::global_fn, maps::PerCpu},
    signals::signals,
    wire::packet::Packet,
};

/// Past this many in one jiffy, only one outsider in [`SAMPLE`] gets to contend.
const FREE_CONTENDERS: u32 = 32;
const SAMPLE: u64 = 32;

/// An entry that has not been counted for this long gives way at once.
const STALE: Span = Span(60 * Span::SECOND.0);

#[map]
static PASSED_KEYS: PerCpu<HeavyKeys> = PerCpu::new();
#[map]
static REFUSED_HOSTS: PerCpu<HeavyKeys> = PerCpu::new();
#[map]
static PASSED_HOSTS: PerCpu<HeavyKeys> = PerCpu::new();

#[inline(always)]
pub fn note_refusal(key: &Key, spot: Spot, packets: u32, counters: &mut Counters) {
    if !add_to_known(&mut counters.heavy, spot, packets.into()) {
        counters.outsiders.add(spot.tag, signals().sketch_epoch.get());
        offer(&mut counters.heavy, key, spot, packets, counters.totals.seen);
    }
}

/// False if the table lacks the key.
#[inline(always)]
fn add_to_known(heavy: &mut HeavyKeys, Spot { set, tag }: Spot, packets: u64) -> bool {
    let tallies = &mut heavy.tallies[opaque(set.into()) as usize % SETS];
    let Some(tally) = tallies.iter_mut().find(|tally| tally.tag == tag) else { return false };
    (tally.last, tally.packets) = (clock::jiffies() as u32, tally.packets + packets);
    true
}

#[inline(always)]
fn offer(heavy: &mut HeavyKeys, key: &Key, spot: Spot, packets: u32, seen: u64) {
    let jiffy = clock::jiffies() as u32;
    if heavy.jiffy != jiffy {
        (heavy.jiffy, heavy.contenders) = (jiffy, 0);
    }
    heavy.contenders += 1;
    if heavy.contenders <= FREE_CONTENDERS || dice(spot.tag.into(), seen, SAMPLE) {
        core::hint::cold_path();
        contend(heavy, key, spot.packed(), packets, seen);
    }
}

/// For every packet that a rule judges.
#[inline(always)]
pub fn sample(key: &Key, is_refused: bool, packets: u32, packet: &Packet, counters: &mut Counters) {
    // A refused key has been counted, and only its hosts could be news.
    if is_refused && !settings().has_wide_ipv4_keys && packet.family == Family::V4 {
        return;
    } else if let Some(skip) = counters.sampler.skip.checked_sub(1) {
        counters.sampler.skip = skip;
        return;
    }
    core::hint::cold_path();
    // As numbers, because a pointer would force the packet out of registers on every path.
    let [first, second] = packet.source.0;
    let facts =
        u64::from(packets) << 2 | (packet.family.index() as u64) << 1 | u64::from(is_refused);
    take_sample(counters, key, first, second, facts);
}

global_fn!(
    fn take_sample(counters: &mut Counters, key: &Key, first: u64, second: u64, facts: u64) {
        let (packets, seen, is_refused) =
            ((facts >> 2) as u32, counters.totals.seen, facts & 1 != 0);
        let weight = counters.sampler.take(clock::jiffies() as u32, seen ^ settings().seeds.v6);
        let family = if facts & 2 == 0 { Family::V4 } else { Family::V6 };
        let host = Key { address: Address([first, second]), rule: key.rule, family };
        if !is_refused {
            note_sampled(&PASSED_KEYS, key, packets, weight, seen);
        }
        let [own_first, own_second] = key.address.0;
        // A prefix's first address, or a source under the key of its whole address, says nothing more.
        if (own_first ^ first) | (own_second ^ second) != 0 || key.family != family {
            let hosts = if is_refused { &REFUSED_HOSTS } else { &PASSED_HOSTS };
            note_sampled(hosts, &host, packets, weight, seen);
        }
    }
);

/// A key comes in without the weight, or each stranger in a flood would look like hundreds of packets.
#[inline(always)]
fn note_sampled(table: &PerCpu<HeavyKeys>, key: &Key, packets: u32, weight: u32, seen: u64) {
    let (Some(mut heavy), spot) = (table.borrow(), Spot::of(key, &settings().seeds)) else {
        return;
    };
    if !add_to_known(heavy.get(), spot, u64::from(packets) * u64::from(weight)) {
        heavy.get().jiffy = clock::jiffies() as u32;
        contend(heavy.get(), key, spot.packed(), packets, seen);
    }
}

/// True once in `sides`.
#[inline(always)]
fn dice(hash: u64, turn: u64, sides: u64) -> bool {
    (hash.wrapping_add(turn).wrapping_mul(SPREAD) >> 32).wrapping_mul(sides) >> 32 == 0
}

global_fn!(
    fn contend(heavy: &mut HeavyKeys, key: &Key, spot: u64, packets: u32, seen: u64) {
        let (set, tag, now) = (opaque(spot >> 32) as usize % SETS, spot as u32, heavy.jiffy);
        let strength = |tally: &Tally| {
            let idle = u64::from(now.wrapping_sub(tally.last)).wrapping_mul(settings().jiffy.0);
            if idle > STALE.0 { 0 } else { tally.packets }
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
            tally.packets -= 1;
        } else {
            *tally = Tally { tag, last: now, packets: packets.into() };
            heavy.keys[set][way] = *key;
        }
    }
);
