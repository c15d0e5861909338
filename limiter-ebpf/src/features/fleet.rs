//! What is different about a bucket that a fleet shares. No packet waits for any of it.
//!
//! Ordering: a bucket is charged before `unsynced` grows, and the agent takes `unsynced` before it reads
//! the state. Both are atomics, so the state includes every unit that is collected.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use limiter_common::{
    command::Target,
    counters::{Counters, Failure},
    fleet::{DIRTY_RING_BYTES, DirtyKey},
    rule::{Rule, Sharing},
    state::Key,
    time::Moment,
};

use crate::{
    raw::{bounds::reread, global::global_fn},
    shared::{
        maps::DIRTY_KEYS,
        policy::{RuleRef, settings},
        signals::signals,
    },
    store,
    verdict::Ruling,
};

#[inline(always)]
fn sharing(rule: &Rule) -> Sharing {
    if settings().shares { rule.sharing } else { Sharing::Never }
}

#[inline(always)]
fn lease_ends() -> Moment {
    Moment(signals().fleet_lease_ends.get())
}

/// The ruling on every packet, if Redis is out of reach and `on_redis_failure` is `pass` or `refuse`.
#[inline(always)]
pub fn ruling_in_outage(rule: &Rule, now: Moment) -> Option<Ruling> {
    match sharing(rule) {
        Sharing::OrPass if now >= lease_ends() => Some(Ruling::PASS),
        Sharing::OrRefuse if now >= lease_ends() => Some(Ruling::REFUSE_ONCE),
        _ => None,
    }
}

/// How long a refusal may be cached: not into an outage in which the rule passes everything.
#[inline(always)]
pub fn cache_limit(rule: &Rule, until: Moment) -> Moment {
    if sharing(rule) == Sharing::OrPass { until.min(lease_ends()) } else { until }
}

/// Adds `amount` to what a known key has to sync, and tells the agent if need be.
#[inline(always)]
pub fn record(rule: RuleRef, key: &Key, amount: u64, now: Moment, counters: &mut Counters) {
    if sharing(&rule) != Sharing::Never {
        counters.fail(Failure::NotShared, !mark_dirty(rule, key, amount, now, false));
    }
}

/// The same for a key's first packet. Losing that is no failure, since forged sources cause it at will.
#[inline(always)]
pub fn record_first(rule: RuleRef, key: &Key, units: u32, now: Moment) {
    if sharing(&rule) != Sharing::Never {
        mark_dirty(rule, key, units.into(), now, true);
    }
}

global_fn!(
    /// False if the agent had to be told, and the ring had no room.
    fn mark_dirty(rule: RuleRef, key: &Key, amount: u64, now: Moment, is_first: bool) -> bool {
        let key = &{ *key };
        let Some(stored) = store::find(&rule, key) else { return true };
        let before = stored.bucket.unsynced.fetch_add(amount);
        // The agent cannot list the keys on probation after an outage, so each packet names its key.
        let is_news = match stored.is_on_probation {
            true => !is_first && before | amount != 0,
            false => before == 0,
        };
        let is_lost = is_news && !push(&rule, key, if is_first { amount } else { 0 }, now);
        if is_lost {
            // The next packet then tries again, and its report carries the whole state of the bucket.
            stored.bucket.unsynced.set(0);
        }
        !is_lost
    }
);

#[inline(always)]
fn push(rule: &Rule, key: &Key, first_units: u64, now: Moment) -> bool {
    // Forged sources send one packet each. Half of the ring is kept for keys that come back.
    if first_units != 0 && DIRTY_KEYS.backlog() >= (DIRTY_RING_BYTES / 2).into() {
        return false;
    }
    // The agent polls, so it needs no wake-up.
    let dirty = |target| DirtyKey { target, since: now, first_units };
    if store::is_budget(rule, key) {
        DIRTY_KEYS.push(BPF_RB_NO_WAKEUP, || dirty(Target::budget(rule.budget)))
    } else {
        DIRTY_KEYS.push(BPF_RB_NO_WAKEUP, || dirty(Target::key(*reread(key))))
    }
}
