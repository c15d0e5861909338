//! Finding a key's bucket, or making it, and charging it. A refusal comes back as `Dropped`, whatever
//! the rule then does about it.

use limiter_common::{
    counters::{Failure, Verdict as RuleVerdict},
    fleet::PENALTY_FLAG,
    meter::{Decision, State},
    rule::Rule,
    state::Bucket,
    time::{Moment, Span},
};

use super::{cache, context::Context, fleet, keys, queue, repeats};
use crate::{
    policy::{self, settings},
    raw::global::global_fn,
    store::{
        self,
        bucket::{LiveBucket, spend},
        budgets,
        table::{self, Added, StoredBucket},
    },
};

#[inline(always)]
pub fn charge(rule: &Rule, context: &mut Context) -> RuleVerdict {
    let (now, units) = (context.now(), keys::units(rule, &context.packet));
    context.refused_until = now;
    if let Some(verdict) = fleet::verdict_in_outage(rule, now) {
        return verdict;
    }
    // The second time, for a key that has been migrated, or that another CPU has just added.
    for _ in 0..2 {
        if let Some(entry) = store::find(rule, &context.key) {
            return charge_known(rule, entry, units, context);
        } else if !(settings().migrating && table::migrate(&context.key, rule.salt, now.0))
            && let Some(verdict) = charge_stranger(rule, units, context)
        {
            return verdict;
        }
    }
    context.counters.fail(Failure::BucketInsert, 1u32);
    RuleVerdict::Passed
}

/// Whether the key would be refused with nothing to follow from it. A key that has yet to earn its
/// penalty is not, so that only a completed handshake earns one.
#[inline(always)]
pub fn is_refused(rule: &Rule, context: &mut Context) -> bool {
    let (now, units) = (context.now(), keys::units(rule, &context.packet));
    if let Some(verdict) = fleet::verdict_in_outage(rule, now) {
        return verdict.is_refusal();
    }
    let Some(entry) = store::find(rule, &context.key) else { return false };
    let Bucket { state, refusal_ends, .. } = entry.bucket.get();
    let until = if rule.penalty == Span::ZERO {
        refilled_at(rule, state, units, now)
    } else {
        refusal_ends
    };
    if now < until {
        cache_refusal(rule, entry, until, context);
    }
    now < until
}

/// When the key may next spend a token. Nothing is charged.
#[inline(always)]
pub fn next_admission(rule: &Rule, context: &Context) -> Moment {
    let Some(entry) = store::find(rule, &context.key) else { return context.now };
    let Bucket { state, refusal_ends, .. } = entry.bucket.get();
    let refilled = refilled_at(rule, state, 1, context.now);
    if rule.penalty == Span::ZERO { refilled } else { refilled.max(refusal_ends) }
}

global_fn!(
    /// For the rule in hand, which has a penalty.
    pub fn is_penalised(context: &mut Context) -> bool {
        is_refused(policy::rule(context.rules.first()), context)
    }
);

/// For going over a cap. A rule with no rate makes a bucket only for this.
#[inline(always)]
pub fn penalise(context: &mut Context) {
    if !repeats::is_spared(context) && !start_penalty(context) {
        context.counters.fail(Failure::BucketInsert, 1u32);
    }
}

global_fn!(
    fn start_penalty(context: &Context) -> bool {
        let (rule, now) = (policy::rule(context.rules.first()), context.now);
        let Some(entry) = store::find(rule, &context.key) else {
            let bucket = Bucket { refusal_ends: now + rule.penalty, ..Bucket::default() };
            return table::add(&context.key, rule.salt, bucket, now, false) != Added::No;
        };
        entry.bucket.refusal_ends.set((now + rule.penalty).0);
        entry.probation.inspect(|way| way.set_rank(entry.bucket.get().expires()));
        true
    }
);

/// A key on probation has to keep asking for a place in the table.
#[inline(always)]
fn cache_refusal(rule: &Rule, entry: StoredBucket, until: Moment, context: &mut Context) {
    if entry.probation.is_none() {
        cache::note_refusal(rule, fleet::cache_limit(rule, until), context);
    }
}

/// Its refusal is not cached: strangers would push out the entries of keys that come back.
#[inline(always)]
fn charge_stranger(rule: &Rule, units: u32, context: &mut Context) -> Option<RuleVerdict> {
    let now = context.now;
    let Decision::Admit { next, .. } = rule.meter.charge(State::FRESH, units, now) else {
        return Some(RuleVerdict::Dropped);
    };
    if rule.caps_new_keys && !budgets::admits(&rule.new_keys, rule.budget + 1, now) {
        return Some(RuleVerdict::Dropped);
    }
    // The bucket goes in already charged, so no other CPU can find it full.
    let bucket = Bucket { state: next, ..Bucket::default() };
    let added = table::add(&context.key, rule.salt, bucket, now, true);
    if added == Added::No {
        return None;
    }
    context.counters.totals.probationers += u64::from(added != Added::ToTable);
    context.counters.fail(Failure::TableFull, added == Added::ByForgetting);
    fleet::record(rule, units.into(), true, context);
    Some(RuleVerdict::Passed)
}

#[inline(always)]
fn charge_known(
    rule: &Rule,
    entry: StoredBucket,
    units: u32,
    context: &mut Context,
) -> RuleVerdict {
    let (now, before) = (context.now, entry.bucket.get());
    if queue::lacks_room(rule, before.state, units, now) {
        context.counters.fail(Failure::QueueFull, context.packet.segments);
        return RuleVerdict::Dropped;
    }
    let mut is_spared = false;
    let decision = spend_or_penalise(rule, entry.bucket, units, now, || {
        is_spared = repeats::is_spared(context);
        is_spared
    });
    let (verdict, unsynced) = match decision {
        Decision::Admit { backlog, .. } => {
            (queue::delay(rule, before.state, backlog, context), units.into())
        }
        Decision::Refuse { until } => {
            if !settings().request_rules.is_empty() {
                context.refused_until = until.max(refilled_at(rule, before.state, units, now));
            }
            // The next SYN of a key that was spared has to get here to earn the penalty.
            if !is_spared {
                cache_refusal(rule, entry, until, context);
            }
            let starts_penalty =
                rule.penalty != Span::ZERO && until == now + rule.penalty && !is_spared;
            (RuleVerdict::Dropped, if starts_penalty { PENALTY_FLAG } else { 0 })
        }
    };
    if unsynced != 0 || entry.probation.is_some() {
        fleet::record(rule, unsynced, false, context);
    }
    if let Some(way) = entry.probation {
        let after = entry.bucket.get();
        way.set_rank(after.expires());
        // A charge on another CPU could be lost in the move, so it waits until there is none to lose.
        let is_drained = verdict.is_refusal() || !rule.meter.admits(after.state, units, now);
        if is_drained || (before.expires() <= now && table::is_open()) {
            let has_evicted = is_drained && make_room(&*context, units);
            context.counters.fail(Failure::TableFull, has_evicted);
            let is_waiting = table::promote(&context.key, rule.salt, is_drained);
            context.counters.totals.unplaced += u64::from(is_waiting);
        }
    }
    verdict
}

global_fn!(
    /// Only a key of the same rule can be weighed here. The agent weighs them all.
    fn make_room(context: &Context, units: u32) -> bool {
        let Rule { id, meter, .. } = policy::rule(context.rules.first());
        let spare = units.max((meter.capacity() / 10) as u32);
        table::evict_latecomer(|key, Bucket { state, refusal_ends, .. }| {
            key.rule == *id
                && refusal_ends == Moment::UNSET
                && meter.admits(state, spare, context.now)
        })
    }
);

#[inline(always)]
fn spend_or_penalise(
    rule: &Rule,
    bucket: &LiveBucket,
    units: u32,
    now: Moment,
    is_spared: impl FnOnce() -> bool,
) -> Decision {
    let (penalises, ends) = (rule.penalty != Span::ZERO, Moment(bucket.refusal_ends.get()));
    if penalises && now < ends {
        return Decision::Refuse { until: ends };
    }
    match spend(&rule.meter, &bucket.state, units, now) {
        refused @ Decision::Refuse { .. } if penalises => {
            if is_spared() {
                return refused;
            }
            bucket.refusal_ends.set((now + rule.penalty).0);
            Decision::Refuse { until: now + rule.penalty }
        }
        refused @ Decision::Refuse { .. } => {
            // This keeps the key from eviction. It is seldom, so that refusals share no writes.
            if ends == Moment::UNSET || (now - ends).0 > rule.meter.depth().0 / 2 {
                bucket.refusal_ends.set(now.0);
            }
            refused
        }
        admitted => admitted,
    }
}

/// A penalty may end before this.
#[inline(always)]
fn refilled_at(rule: &Rule, state: State, units: u32, now: Moment) -> Moment {
    match rule.meter.charge(state, units, now) {
        Decision::Refuse { until } => until,
        Decision::Admit { .. } => now,
    }
}
