//! What is different about a bucket that a fleet shares. No packet waits for any of it.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::RingBuf,
};
use limiter_common::{
    command::Target,
    counters::{Failure, Verdict as RuleVerdict},
    fleet::{DIRTY_RING_BYTES, DirtyKey},
    rule::{Rule, Sharing, Subject},
    time::Moment,
};

use super::context::Context;
use crate::{
    policy::{self, settings},
    raw::global::global_fn,
    signals::signals,
    store,
};

/// The agent sizes it if there is a fleet.
#[map]
static DIRTY_KEYS: RingBuf = RingBuf::with_byte_size(4096, 0);

#[inline(always)]
fn sharing(rule: &Rule) -> Sharing {
    if settings().shares { rule.sharing } else { Sharing::Never }
}

#[inline(always)]
fn lease_ends() -> Moment {
    Moment(signals().fleet_lease_ends.get())
}

/// The verdict on every packet, if Redis is out of reach and the rule then keeps no count.
#[inline(always)]
pub fn verdict_in_outage(rule: &Rule, now: Moment) -> Option<RuleVerdict> {
    match sharing(rule) {
        Sharing::OrPass if now >= lease_ends() => Some(RuleVerdict::Passed),
        Sharing::OrRefuse if now >= lease_ends() => Some(RuleVerdict::Dropped),
        _ => None,
    }
}

/// How long a refusal may be cached: not into an outage in which the rule passes everything.
#[inline(always)]
pub fn cache_limit(rule: &Rule, until: Moment) -> Moment {
    if sharing(rule) == Sharing::OrPass { until.min(lease_ends()) } else { until }
}

/// Adds `amount` to what the key has to sync, and tells the agent if need be.
#[inline(always)]
pub fn record(rule: &Rule, amount: u64, is_stranger: bool, context: &mut Context) {
    if sharing(rule) != Sharing::Never {
        mark_dirty(context, amount, is_stranger);
    }
}

global_fn!(
    fn mark_dirty(context: &mut Context, amount: u64, is_stranger: bool) {
        let rule = policy::rule(context.rules.first());
        let Some(entry) = store::find(rule, &context.key) else { return };
        let before = entry.bucket.unsynced.fetch_add(amount);
        // The agent cannot list the keys on probation after an outage, so each packet names its key.
        let is_news = match entry.probation {
            Some(_) => !is_stranger && before | amount != 0,
            None => before == 0,
        };
        if is_news && !push(rule, if is_stranger { amount } else { 0 }, context) {
            // So that the next packet tries again. Its report carries the whole state of the bucket.
            entry.bucket.unsynced.set(0);
            context.counters.fail(Failure::NotShared, !is_stranger);
        }
    }
);

#[inline(always)]
fn push(rule: &Rule, first_units: u64, context: &Context) -> bool {
    // Forged sources send one packet each. Half of the ring is kept for keys that come back.
    if first_units != 0
        && DIRTY_KEYS.query(BPF_RB_AVAIL_DATA.into()) >= (DIRTY_RING_BYTES / 2).into()
    {
        return false;
    }
    let Some(mut record) = DIRTY_KEYS.reserve::<DirtyKey>(0) else { return false };
    let is_keyed = rule.subject != Subject::Everyone;
    let target = if is_keyed { Target::key(context.key) } else { Target::budget(rule.budget) };
    record.write(DirtyKey { target, since: context.now, first_units });
    // The agent polls.
    record.submit(BPF_RB_NO_WAKEUP.into());
    true
}
