//! What is different about a bucket that a fleet shares. No packet waits for any of it.

use limiter_common::{
    counters::{Failure, PerCpu},
    fleet::{NOTE_RING_BYTES, Note, Sharing},
    order::Target,
    rule::{Rule, Subject},
    state::Key,
    time::Moment,
};

use super::Answer;
use crate::raw::{maps, notes, policy::settings};

#[inline(always)]
pub fn is_shared(rule: &Rule) -> bool {
    settings().shares && rule.sharing != Sharing::Never
}

#[inline(always)]
fn lease_ends() -> Moment {
    Moment(maps::signals().fleet_lease_ends.get())
}

/// The answer for every packet, if Redis is out of reach and the rule then keeps no count.
#[inline(always)]
pub fn answer_in_outage(rule: &Rule, now: Moment) -> Option<Answer> {
    if !settings().shares {
        return None;
    }
    match rule.sharing {
        Sharing::OrPass if now >= lease_ends() => Some(Answer::ADMITTED),
        Sharing::OrRefuse if now >= lease_ends() => Some(Answer::REFUSED),
        _ => None,
    }
}

/// How long a refusal may be remembered: not into an outage in which the rule passes everything.
#[inline(always)]
pub fn mark_limit(rule: &Rule, until: Moment) -> Moment {
    if settings().shares && rule.sharing == Sharing::OrPass {
        until.min(lease_ends())
    } else {
        until
    }
}

/// Adds `amount` to what the bucket has to settle, and tells the agent if it had nothing.
#[inline(always)]
pub fn record(rule: &Rule, key: &Key, amount: u64, is_new: bool, now: Moment, cpu: &mut PerCpu) {
    let is_global = rule.subject == Subject::Everyone;
    let bucket = if is_global { maps::budget(rule.budget.into()) } else { maps::bucket(key) };
    let Some(bucket) = bucket else { return };
    if bucket.unsettled.fetch_add(amount) != 0 {
        return;
    }
    // Forged sources send one packet each. Half of the ring is kept for keys that come back.
    let is_stranger = is_new && !is_global;
    let has_room = !is_stranger || notes::bytes_in_ring() < u64::from(NOTE_RING_BYTES / 2);
    let note = || Note {
        target: if is_global { Target::budget(rule.budget) } else { Target::key(*key) },
        moment: now,
        first_units: if is_stranger { amount } else { 0 },
    };
    if !(has_room && notes::push(note)) {
        // So that the next packet tries again. Its report carries the whole state of the bucket.
        bucket.unsettled.set(0);
        cpu.totals.failures[Failure::NotShared as usize] += u64::from(!is_stranger);
    }
}
