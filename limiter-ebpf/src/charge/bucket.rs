//! Finding a key's bucket, or making it, and charging it.

use limiter_common::{
    counters::{Failure, PerCpu},
    fleet::PENALTY_FLAG,
    meter::{Decision, State},
    rule::{Action, Rule, Slot, Subject},
    state::{Bucket, Key},
    time::{Moment, Span},
};

use super::{
    Answer,
    marks::{self, Probe},
    share,
    spend::{spend, spend_budget},
    wait,
};
use crate::raw::{
    maps::{self, LiveBucket},
    policy::{self, settings},
    verified_once,
};

#[repr(C)]
pub struct Claim {
    pub key: Key,
    pub probe: Probe,
    pub slot: Slot,
    pub units: u32,
}

verified_once!(
    pub fn charge_bucket(claim: &Claim, cpu: &mut PerCpu) -> u32 {
        let rule = policy::rule(claim.slot);
        let now = claim.probe.now(rule);
        if let Some(answer) = share::answer_in_outage(rule, now) {
            return answer.0;
        }
        let mut before = State::FRESH;
        let (answer, to_settle) = match decide(rule, claim, now, &mut before, cpu) {
            Decision::Admit { backlog, .. } => {
                let waits = wait::is_leaky(rule) && wait::delays(rule, before, backlog, now, cpu);
                (if waits { Answer::DELAYED } else { Answer::ADMITTED }, claim.units.into())
            }
            Decision::Refuse { until } => {
                if !settings().request_rules.is_empty() && rule.action == Action::Respond {
                    // No mark, because each response needs this for `Retry-After`.
                    cpu.retry_after = until.max(refilled_at(rule, before, claim.units, now)) - now;
                } else {
                    claim.probe.leave_mark(rule, now, share::mark_limit(rule, until), cpu);
                }
                let starts_penalty = rule.penalty != Span::ZERO && until == now + rule.penalty;
                (Answer::REFUSED, if starts_penalty { PENALTY_FLAG } else { 0 })
            }
        };
        if share::is_shared(rule) && to_settle != 0 {
            share::record(rule, &claim.key, to_settle, before == State::FRESH, now, cpu);
        }
        answer.0
    }
);

/// A penalty may end before this.
#[inline(always)]
fn refilled_at(rule: &Rule, state: State, units: u32, now: Moment) -> Moment {
    match rule.meter.charge(state, units, now) {
        Decision::Refuse { until } => until,
        Decision::Admit { .. } => now,
    }
}

/// Also gives the state that the bucket had `before`.
#[inline(always)]
fn decide(
    rule: &Rule,
    claim: &Claim,
    now: Moment,
    before: &mut State,
    cpu: &mut PerCpu,
) -> Decision {
    let known = match rule.subject {
        Subject::Everyone => maps::budget(rule.budget.into()),
        _ => maps::bucket(&claim.key).or_else(|| migrate(&claim.key)),
    };
    let bucket = match known {
        Some(bucket) => bucket,
        None => {
            // The bucket goes in already charged, so no other CPU can find it full.
            let first = rule.meter.charge(State::FRESH, claim.units, now);
            let Decision::Admit { next, .. } = first else { return first };
            if !admits_newcomer(rule, now) {
                // No mark: strangers would push out the marks of keys that come back.
                return Decision::Refuse { until: now };
            }
            if maps::add_bucket(&claim.key, &Bucket { state: next, ..Bucket::default() }) {
                note_new_key(cpu);
                return first;
            }
            let Some(winner) = maps::bucket(&claim.key) else {
                cpu.totals.failures[Failure::BucketInsert as usize] += 1;
                return first;
            };
            winner
        }
    };
    *before = State(bucket.state.get());
    if wait::is_leaky(rule)
        && matches!(rule.meter.charge(*before, claim.units, now), Decision::Admit { .. })
        && wait::lacks_room(*before, now)
    {
        cpu.totals.failures[Failure::QueueFull as usize] += 1;
        return Decision::Refuse { until: now };
    }
    charge_known(rule, bucket, claim.units, now)
}

/// Brings a key over from the former table, ahead of the agent.
#[inline(always)]
fn migrate(key: &Key) -> Option<&'static LiveBucket> {
    if !settings().migrating {
        return None;
    }
    maps::add_bucket(key, maps::former_bucket(key)?);
    maps::bucket(key)
}

#[inline(always)]
fn charge_known(rule: &Rule, bucket: &LiveBucket, units: u32, now: Moment) -> Decision {
    let penalises = rule.penalty != Span::ZERO;
    if penalises && now < Moment(bucket.penalty_ends.get()) {
        return Decision::Refuse { until: Moment(bucket.penalty_ends.get()) };
    }
    match spend(&rule.meter, &bucket.state, units, now) {
        Decision::Refuse { .. } if penalises => {
            let until = now + rule.penalty;
            bucket.penalty_ends.set(until.0);
            Decision::Refuse { until }
        }
        decision => decision,
    }
}

#[inline(always)]
fn admits_newcomer(rule: &Rule, now: Moment) -> bool {
    !rule.caps_newcomers || spend_budget(&rule.newcomers, rule.budget + 1, now)
}

#[inline(always)]
fn note_new_key(cpu: &mut PerCpu) {
    cpu.totals.keys_added += 1;
    cpu.keys_in_mark_epoch += 1;
    if cpu.keys_in_mark_epoch >= settings().keys_per_mark_epoch.into() {
        cpu.keys_in_mark_epoch = 0;
        marks::void_all();
    }
}
