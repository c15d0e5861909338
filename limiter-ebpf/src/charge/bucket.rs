//! Charging a bucket exactly, however many CPUs do so at once.

use limiter_common::{
    counters::{Failure, PerCpu},
    meter::{Decision, Meter, State},
    rule::{Rule, Slot},
    state::{Bucket, Key},
    time::Moment,
};

use super::marks::{self, Probe};
use crate::raw::{
    atomic::Word,
    maps,
    policy::{self, settings},
    verified_once,
};

pub const ADMITTED: u32 = 0;
const REFUSED: u32 = 1;

const SWAP_ATTEMPTS: u32 = 4;

#[repr(C)]
pub struct Claim {
    pub key: Key,
    pub probe: Probe,
    pub slot: Slot,
    pub units: u32,
}

verified_once! {
    pub fn charge_bucket(claim: &Claim, cpu: &mut PerCpu) -> u32 {
        let rule = policy::rule(claim.slot);
        let now = claim.probe.now(rule);
        match decide(rule, claim, now, cpu) {
            Decision::Admit { .. } => ADMITTED,
            Decision::Refuse { until } => {
                claim.probe.leave_mark(rule, now, until);
                REFUSED
            }
        }
    }
}

#[inline(always)]
fn decide(rule: &Rule, claim: &Claim, now: Moment, cpu: &mut PerCpu) -> Decision {
    let bucket = match maps::bucket(&claim.key) {
        Some(bucket) => bucket,
        None => {
            // The bucket goes in already charged, so no other CPU can find it full.
            let first = rule.meter.charge(State::FRESH, claim.units, now);
            let Decision::Admit { next, .. } = first else { return first };
            if maps::add_bucket(&claim.key, &Bucket { state: next, ..Bucket::default() }) {
                note_new_key(cpu);
                return first;
            }
            let Some(winner) = maps::bucket(&claim.key) else {
                cpu.counters.failures[Failure::BucketInsert as usize] += 1;
                return first;
            };
            winner
        }
    };
    spend(&rule.meter, &bucket.state, claim.units, now)
}

#[inline(always)]
fn note_new_key(cpu: &mut PerCpu) {
    cpu.counters.keys_added += 1;
    cpu.keys_in_mark_epoch += 1;
    if cpu.keys_in_mark_epoch >= settings().keys_per_mark_epoch.into() {
        cpu.keys_in_mark_epoch = 0;
        marks::void_all();
    }
}

#[inline(always)]
pub fn spend(meter: &Meter, word: &Word, units: u32, now: Moment) -> Decision {
    let mut seen = word.get();
    for _ in 0..SWAP_ATTEMPTS {
        let decision = meter.charge(State(seen), units, now);
        let Decision::Admit { next, .. } = decision else { return decision };
        let found = word.compare_and_swap(seen, next.0);
        if found == seen {
            return decision;
        }
        seen = found;
    }
    spend_contended(meter, word, State(seen), units, now)
}

/// Other CPUs keep winning the swap. An addition cannot lose, so add first and judge by the result.
#[inline(always)]
fn spend_contended(meter: &Meter, word: &Word, seen: State, units: u32, now: Moment) -> Decision {
    let hoped = meter.charge(seen, units, now);
    let Decision::Admit { next, .. } = hoped else { return hoped };
    let added = if meter.is_window() { units.into() } else { next.0.wrapping_sub(seen.0) };
    match meter.charge(State(word.fetch_add(added)), units, now) {
        admitted @ Decision::Admit { .. } => admitted,
        Decision::Refuse { .. } => {
            // A full window stays full, and by now it may be the next window.
            if !meter.is_window() {
                word.fetch_add(added.wrapping_neg());
                // Another CPU may have left a mark by the amount just given back.
                marks::void_all();
            }
            Decision::Refuse { until: now }
        }
    }
}
