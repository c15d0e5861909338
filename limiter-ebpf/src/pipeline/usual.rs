//! The usual case of a charge: a source whose bucket is in the table, and has enough.
//!
//! Most packets on most days are that case. [`charge`](super::charge) handles it too, but among all the others it
//! takes about three times the instructions. Nothing here decides differently: whatever is not the usual case is
//! left untouched, for `charge`.

use bytemuck::{NoUninit, Zeroable};
use limiter_common::{
    counters::{Counters, Verdict as RuleVerdict},
    meter::{Decision, State},
    state::Key,
    time::{Moment, Span},
};

use crate::{
    facts::Facts,
    features::networks,
    matching::keys,
    raw::global::global_fn,
    shared::policy::{RuleRef, settings},
    stats::count,
    store::table,
};

/// In a flood of new sources every try fails, and costs a lookup. So after this many failures in a row, a CPU
/// tries only one packet in `RETRY_EVERY`, until that works.
const FAILURES_TO_PAUSE: u64 = 4;
const RETRY_EVERY: u64 = 64;

/// How many tries in a row have failed or been left out on one CPU.
#[derive(Clone, Copy, Zeroable)]
#[repr(transparent)]
pub struct Failures(u64);

#[derive(Clone, Copy, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(u32)]
pub enum Outcome {
    /// Nothing was charged or counted.
    Unusual = 0,
    /// The packet is charged and counted.
    Admitted,
    /// The source is charged, but another CPU has just emptied its network's bucket. Nothing was counted.
    RefusedByNetwork,
}

#[inline(always)]
pub fn try_charge(
    rule: RuleRef,
    facts: &Facts,
    failures: &mut Failures,
    counters: &mut Counters,
) -> Outcome {
    if settings().plain_rules.is_empty() || !rule.is_in(settings().plain_rules) {
        return Outcome::Unusual;
    }
    let is_paused = failures.0 >= FAILURES_TO_PAUSE && !failures.0.is_multiple_of(RETRY_EVERY);
    let outcome = if is_paused { Outcome::Unusual } else { charge_usual(rule, facts, counters) };
    failures.0 = if outcome == Outcome::Unusual { failures.0 + 1 } else { 0 };
    outcome
}

global_fn!(
    fn charge_usual(rule: RuleRef, facts: &Facts, counters: &mut Counters) -> Outcome {
        let (limits, packet) = (&*rule, &facts.packet);
        let key = Key::of_address(limits.id, &limits.masks, packet.source, packet.family);
        // The fine clock waits for every earlier load, so it comes before those that may miss.
        let now = facts.clock.now();
        let Some(bucket) = table::find_in_first(&key) else { return Outcome::Unusual };
        let is_penalised = limits.penalty != Span::ZERO && now < Moment(bucket.refusal_ends.get());
        if is_penalised || keys::is_quic_attempt(limits, packet) {
            return Outcome::Unusual;
        }
        let seen = bucket.state.get();
        match limits.meter.charge(State(seen), keys::units(limits, packet), now) {
            Decision::Admit { next, .. } if bucket.state.compare_and_swap(seen, next.0) == seen => {
            }
            _ => return Outcome::Unusual,
        }
        if networks::may_have_bucket(rule, packet) && !networks::spend(rule, facts) {
            return Outcome::RefusedByNetwork;
        }
        count::ruling(rule, RuleVerdict::Passed, &key, packet, counters);
        Outcome::Admitted
    }
);
