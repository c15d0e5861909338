//! Finding a key's bucket, or making it, and charging it.

use limiter_common::{
    counters::{Counters, Failure},
    fleet::PENALTY_FLAG,
    meter::{Decision, State},
    rule::Rule,
    state::{Bucket, Key},
    time::{Moment, Span},
};

use crate::{
    facts::Facts,
    features::{delay::queue, fleet, networks, prefer, repeats},
    matching::keys,
    raw::{atomic::Word, global::global_fn},
    shared::{
        maps::LiveBucket,
        policy::{RuleRef, settings},
    },
    store::{
        self,
        bucket::spend,
        budgets,
        table::{self, Added, StoredBucket},
    },
    verdict::Ruling,
};

#[inline(always)]
pub fn charge(rule: RuleRef, key: &Key, facts: &Facts, counters: &mut Counters) -> Ruling {
    if let Some(ruling) = fleet::ruling_in_outage(&rule, facts.clock.now()) {
        return ruling;
    }
    let ruling = charge_key(rule, key, facts, counters);
    if !ruling.is_refusal()
        && networks::may_have_bucket(rule, &facts.packet)
        && !networks::spend(rule, facts)
    {
        return Ruling::REFUSE_ONCE;
    }
    ruling
}

#[inline(always)]
fn charge_key(rule: RuleRef, key: &Key, facts: &Facts, counters: &mut Counters) -> Ruling {
    let now = facts.clock.now();
    // The second turn is for a key that has just been migrated, or that another CPU has just added.
    for _ in 0..2 {
        if let Some(stored) = store::find(&rule, key) {
            return charge_known(rule, key, stored, facts, counters);
        } else if !(settings().migrating && table::migrate(key, rule.salt, now))
            && let Some(ruling) = charge_new(rule, key, facts, counters)
        {
            return ruling;
        }
    }
    counters.fail(Failure::BucketInsert, 1u32);
    Ruling::PASS
}

/// `None` if another CPU added the key first. A new key's refusal is not cached, since forged sources
/// would push out the entries of keys that come back.
#[inline(always)]
fn charge_new(rule: RuleRef, key: &Key, facts: &Facts, counters: &mut Counters) -> Option<Ruling> {
    let (now, units) = (facts.clock.now(), keys::units(&rule, &facts.packet));
    let next = match rule.meter.charge(State::FRESH, units, now) {
        Decision::Admit { next, .. } => next,
        _ if rule.meter.needs_overdraft(units, facts.packet.segments) => {
            overdrawn(rule, units, now)
        }
        _ => return Some(Ruling::REFUSE_ONCE),
    };
    if rule.caps_new_keys && !budgets::admits_new_key(rule, key.rule, now) {
        return Some(Ruling::REFUSE_ONCE);
    }
    // The bucket goes in already charged, so no other CPU can find it full.
    let added = table::add(key, rule.salt, Bucket { state: next, ..Bucket::default() }, now, true);
    if added == Added::No {
        return None;
    }
    counters.totals.probationers += u64::from(added != Added::ToTable);
    counters.fail(Failure::TableFull, added == Added::ByForgetting);
    fleet::record_first(rule, key, units, now);
    Some(Ruling::PASS)
}

#[inline(always)]
fn charge_known(
    rule: RuleRef,
    key: &Key,
    stored: StoredBucket,
    facts: &Facts,
    counters: &mut Counters,
) -> Ruling {
    let (now, units) = (facts.clock.now(), keys::units(&rule, &facts.packet));
    let before = stored.bucket.get();
    if queue::lacks_room(&rule, before.state, units, now) {
        counters.fail(Failure::QueueFull, facts.packet.segments);
        return Ruling::REFUSE_ONCE;
    }
    let is_penalised = rule.penalty != Span::ZERO && now < before.refusal_ends;
    let decision = if is_penalised {
        Decision::Refuse { until: before.refusal_ends }
    } else if rule.meter.needs_overdraft(units, facts.packet.segments) {
        core::hint::cold_path();
        match overdraw(rule, &stored.bucket.state, units, now) {
            Moment::UNSET => Decision::Admit { next: State::FRESH, backlog: Span::ZERO },
            until => Decision::Refuse { until },
        }
    } else {
        spend(&rule.meter, &stored.bucket.state, units, now)
    };
    let (ruling, unsynced) = match decision {
        Decision::Admit { backlog, .. } => {
            (queue::ruling(&rule, before.state, backlog, facts, counters), units.into())
        }
        Decision::Refuse { until } if is_penalised => (refuse_until(&rule, stored, until, now), 0),
        Decision::Refuse { until } if rule.penalty == Span::ZERO => {
            note_refusal(&rule, stored.bucket, now);
            (refuse_until(&rule, stored, until, now), 0)
        }
        // This must not be cached, because the key's next new SYN has to get here to start the penalty.
        Decision::Refuse { .. } if repeats::is_retransmission(rule, facts) => {
            (Ruling::REFUSE_ONCE, 0)
        }
        Decision::Refuse { .. } => {
            stored.bucket.refusal_ends.set((now + rule.penalty).0);
            (refuse_until(&rule, stored, now + rule.penalty, now), PENALTY_FLAG)
        }
    };
    if unsynced != 0 || stored.is_on_probation {
        fleet::record(rule, key, unsynced, now, counters);
    }
    if stored.is_on_probation {
        table::rank_anew(key, rule.salt);
        let after = stored.bucket.get();
        // A charge on another CPU could be lost while the key moves to the table. So it moves only when
        // that does no harm: its bucket is empty, or was full.
        let is_drained = ruling.is_refusal() || !rule.meter.admits(after.state, units, now);
        if is_drained || (before.expires() <= now && table::is_open()) {
            counters.fail(Failure::TableFull, is_drained && make_room(rule, units, now));
            counters.totals.unplaced += u64::from(table::promote(key, rule.salt, is_drained));
        }
    }
    ruling
}

global_fn!(
    /// The state of a new key after a GRO frame that stands for more than the burst.
    fn overdrawn(rule: RuleRef, units: u32, now: Moment) -> State {
        match rule.meter.overdraw(State::FRESH, units, now) {
            Decision::Admit { next, .. } => next,
            Decision::Refuse { .. } => State::FRESH,
        }
    }
);

global_fn!(
    /// Charges a known key for such a frame. Returns until when it is refused, or `UNSET` if it is admitted.
    fn overdraw(rule: RuleRef, word: &Word, units: u32, now: Moment) -> Moment {
        let seen = word.get();
        match rule.meter.overdraw(State(seen), units, now) {
            Decision::Admit { next, .. } if word.compare_and_swap(seen, next.0) == seen => {
                Moment::UNSET
            }
            // Another CPU has just spent from the bucket, so it is no longer full.
            Decision::Admit { .. } => now,
            Decision::Refuse { until } => until,
        }
    }
);

/// Records that a rule with no penalty has refused the key, which protects the key from eviction. It
/// seldom writes, so that CPUs that refuse one key do not fight over its cache line.
#[inline(always)]
fn note_refusal(rule: &Rule, bucket: &LiveBucket, now: Moment) {
    let last = Moment(bucket.refusal_ends.get());
    if last == Moment::UNSET || (now - last).0 > rule.meter.depth().0 / 2 {
        bucket.refusal_ends.set(now.0);
    }
}

/// The refusal of a key on probation is not cached, since the key must keep asking for a place in the
/// table.
#[inline(always)]
fn refuse_until(rule: &Rule, stored: StoredBucket, until: Moment, now: Moment) -> Ruling {
    match stored.is_on_probation {
        false => Ruling::refuse_for(fleet::cache_limit(rule, until) - now),
        true => Ruling::REFUSE_ONCE,
    }
}

global_fn!(
    /// Evicts a key of the same rule that has most of its tokens. The agent compares the keys of all rules.
    fn make_room(rule: RuleRef, units: u32, now: Moment) -> bool {
        let Rule { id, meter, .. } = &*rule;
        let spare = units.max((meter.capacity() / 10) as u32);
        table::evict_latecomer(|key, Bucket { state, refusal_ends, .. }| {
            key.rule.of_rule() == *id
                && refusal_ends == Moment::UNSET
                && meter.admits(state, spare, now)
        })
    }
);

/// Whether the key is refused, without charging it. Under a rule with a penalty, only a key whose
/// penalty has begun counts as refused, so that a packet that would begin it goes on to [`charge`].
#[inline(always)]
pub fn standing_refusal(rule: RuleRef, key: &Key, facts: &Facts) -> Ruling {
    let (now, units) = (facts.clock.now(), keys::units(&rule, &facts.packet));
    if let Some(ruling) = fleet::ruling_in_outage(&rule, now) {
        return ruling;
    }
    let Some(stored) = store::find(&rule, key) else { return Ruling::PASS };
    let Bucket { state, refusal_ends, .. } = stored.bucket.get();
    let until = if rule.penalty == Span::ZERO {
        refilled_at(&rule, state, units, now)
    } else {
        refusal_ends
    };
    if now < until { refuse_until(&rule, stored, until, now) } else { Ruling::PASS }
}

global_fn!(
    /// [`standing_refusal`], for a rule that has a penalty.
    pub fn penalty_in_force(rule: RuleRef, facts: &Facts) -> Ruling {
        standing_refusal(rule, &keys::key(&rule, facts), facts)
    }
);

global_fn!(
    /// Whether the packet's key has a bucket that cannot pay for it.
    pub fn is_over_own_limit(rule: RuleRef, facts: &Facts) -> bool {
        store::find(&rule, &keys::key(&rule, facts)).is_some_and(|stored| {
            let units = keys::units(&rule, &facts.packet);
            !rule.meter.admits(State(stored.bucket.state.get()), units, facts.clock.now())
        })
    }
);

/// Starts the penalty of a key that has gone over `max_open`. A rule with no rate has buckets only for this.
#[inline(always)]
pub fn penalise(rule: RuleRef, facts: &Facts, counters: &mut Counters) {
    if !repeats::is_retransmission(rule, facts) && !start_penalty(rule, facts) {
        counters.fail(Failure::BucketInsert, 1u32);
    }
}

global_fn!(
    fn start_penalty(rule: RuleRef, facts: &Facts) -> bool {
        let (key, now) = (keys::key(&rule, facts), facts.clock.now());
        let Some(stored) = store::find(&rule, &key) else {
            let bucket = Bucket { refusal_ends: now + rule.penalty, ..Bucket::default() };
            return table::add(&key, rule.salt, bucket, now, false) != Added::No;
        };
        stored.bucket.refusal_ends.set((now + rule.penalty).0);
        if stored.is_on_probation {
            table::rank_anew(&key, rule.salt);
        }
        true
    }
);

global_fn!(
    /// When the packet's key may next spend a token. Nothing is charged.
    pub fn next_admission(rule: RuleRef, facts: &Facts) -> Moment {
        let (key, now) = (keys::key(&rule, facts), facts.clock.now());
        let network = match networks::may_have_bucket(rule, &facts.packet) {
            true => networks::refused_until(rule, facts).max(now),
            false => now,
        };
        let Some(stored) = store::find(&rule, &key) else { return network };
        let Bucket { state, refusal_ends, .. } = stored.bucket.get();
        let refilled = refilled_at(&rule, state, 1, now).max(network);
        if prefer::applies_to(rule) && !prefer::is_preferred(rule, &facts.packet) {
            refilled.max(rule.meter.spares_half_at(state, 1))
        } else if rule.penalty == Span::ZERO {
            refilled
        } else {
            refilled.max(refusal_ends)
        }
    }
);

/// When the bucket has `units` again. A penalty may end before or after this.
#[inline(always)]
fn refilled_at(rule: &Rule, state: State, units: u32, now: Moment) -> Moment {
    match rule.meter.charge(state, units, now) {
        Decision::Refuse { until } => until,
        Decision::Admit { .. } => now,
    }
}
