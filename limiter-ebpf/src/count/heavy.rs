//! Keeping the table that [`limiter_common::heavy`] describes.

use limiter_common::{
    counters::PerCpu,
    heavy::{SETS, Tally, WAYS},
    mark::{SPREAD, place},
    state::Key,
    time::Span,
};

use crate::raw::{clock, opaque, policy::settings, verified_once};

/// Past this many in one jiffy, only one outsider in [`SAMPLE`] gets to challenge.
const FREE_CHALLENGES: u64 = 32;
const SAMPLE: u64 = 16;

/// An entry that has not been refused for this long gives way at once.
const STALE: Span = Span(60 * Span::SECOND.0);

#[inline(always)]
pub fn refusal(cpu: &mut PerCpu, key: Key, address_tag: u64, packets: u32) {
    let hash = address_tag.wrapping_add(u64::from(key.rule.0).wrapping_mul(SPREAD));
    // By the address alone, so that the set is fetched while the rule is.
    let (set, tag) = (place(address_tag, SETS as u32), (hash >> 32) as u32);
    let jiffies = clock::jiffies();
    let tallies = &mut cpu.heavy.tallies[opaque(set.into()) as usize % SETS];
    if let Some(tally) = tallies.iter_mut().find(|tally| tally.tag == tag) {
        (tally.last, tally.refused) = (jiffies as u32, tally.refused + u64::from(packets));
        return;
    }
    if cpu.challenges_jiffy != jiffies {
        (cpu.challenges_jiffy, cpu.challenges) = (jiffies, 0);
    }
    cpu.challenges += 1;
    if cpu.challenges <= FREE_CHALLENGES || dice(hash, cpu.totals.seen, SAMPLE) {
        challenge(cpu, &{ key }, set, hash, packets);
    }
}

/// True once in `sides`.
#[inline(always)]
fn dice(hash: u64, turn: u64, sides: u64) -> bool {
    (hash.wrapping_add(turn).wrapping_mul(SPREAD) >> 32).wrapping_mul(sides) >> 32 == 0
}

verified_once!(
    fn challenge(cpu: &mut PerCpu, key: &Key, set: u32, hash: u64, packets: u32) -> u32 {
        let set = opaque(set.into()) as usize % SETS;
        let now = cpu.challenges_jiffy as u32;
        let strength = |tally: &Tally| {
            let idle = u64::from(now.wrapping_sub(tally.last)).wrapping_mul(settings().jiffy.0);
            if idle > STALE.0 { 0 } else { tally.refused }
        };
        let (mut weakest, mut least) = (0, u64::MAX);
        for (way, tally) in cpu.heavy.tallies[set].iter().enumerate() {
            if strength(tally) < least {
                (weakest, least) = (way, strength(tally));
            }
        }
        // Even a count of one resists, so that a heavy key lasts until its second packet.
        // Squared, so that this throw does not follow from the one that let it challenge.
        if least > 0 && !dice(!hash, cpu.totals.seen.wrapping_mul(cpu.totals.seen), 4 * least) {
            return 0;
        }
        let way = opaque(weakest as u64) as usize % WAYS;
        let tally = &mut cpu.heavy.tallies[set][way];
        if least > 1 {
            tally.refused -= 1;
        } else {
            *tally = Tally { tag: (hash >> 32) as u32, last: now, refused: packets.into() };
            cpu.heavy.keys[set][way] = *key;
        }
        0
    }
);
