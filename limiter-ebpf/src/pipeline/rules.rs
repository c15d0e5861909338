//! Applying the rules that fit a packet, in the order of the file. The first refusal ends the loop.

use bytemuck::Zeroable;
use limiter_common::{
    counters::{Counters, Verdict as RuleVerdict},
    rule::{Action, RuleSet},
    state::Key,
    time::{Moment, Span},
};

use super::{
    charge,
    usual::{self, Failures, Outcome},
};
use crate::{
    facts::Facts,
    features::{
        conn_limit::{self, Room, Visit},
        delay::queue::Delay,
        networks, prefer,
    },
    matching::keys,
    raw::{frame::Frame, global::global_fn},
    shared::policy::{self, RuleRef, settings},
    stats::count,
    verdict::Ruling,
    wire::packet::Packet,
};

#[derive(Clone, Copy)]
pub struct Refusal {
    pub rule: RuleRef,
    /// For how long the rule is sure to refuse the key's like packets.
    pub holds_for: Span,
}

/// What a packet has been granted so far. It must be settled once the packet's verdict is known,
/// since a later rule may still refuse it.
#[derive(Clone, Copy, Zeroable)]
pub struct Admission {
    pub delay: Delay,
    /// The rules towards whose `max_open` its connection now counts.
    pub slots: RuleSet,
    /// The packet has brought a cookie back, and its splice is still to be begun or given up.
    pub is_handshake: bool,
}

impl Admission {
    pub const NONE: Self = Self { delay: Delay::NONE, slots: RuleSet::NONE, is_handshake: false };
}

/// Applies each rule's `max_open` and charges its bucket.
#[inline(always)]
pub fn apply(
    frame: impl Frame,
    rules: RuleSet,
    facts: &Facts,
    (admission, failures): (&mut Admission, &mut Failures),
    visit: &mut Visit,
    counters: &mut Counters,
) -> Option<Refusal> {
    let (Admission { delay, slots, .. }, packet) = (admission, &facts.packet);
    let mut note_slot = #[inline(always)]
    |rule: RuleRef, ruling| {
        if ruling == Ruling::PASS_WITH_SLOT {
            *slots |= rule.as_set();
        }
    };
    let refusal = first_refusal(
        rules,
        #[inline(always)]
        |rule| {
            if conn_limit::judges_opening(rule, packet) {
                let ruling = open_connection(frame, rule, facts, visit, counters);
                note_slot(rule, ruling);
                if ruling.is_refusal() || rule.is_in(settings().rateless_rules) {
                    return conclude_visit(rule, ruling, visit, packet, counters);
                }
            }
            charge_and_delay(rule, facts, delay, Some(failures), counters)
        },
    );
    if refusal.is_some() {
        return refusal;
    }
    // Any other TCP segment may complete a handshake, which needs a slot too.
    first_refusal(
        conn_limit::rules_following(packet),
        #[inline(always)]
        |rule| {
            let ruling = conn_limit::follow(frame, rule, facts, visit, counters);
            note_slot(rule, ruling);
            if ruling.is_refusal() {
                conclude_visit(rule, ruling, visit, packet, counters)
            } else {
                ruling
            }
        },
    )
}

/// Like [`apply`], for rules that have no `max_open` to apply.
#[inline(always)]
pub fn apply_rates(
    rules: RuleSet,
    facts: &Facts,
    delay: &mut Delay,
    counters: &mut Counters,
) -> Option<Refusal> {
    first_refusal(
        rules,
        #[inline(always)]
        |rule| charge_and_delay(rule, facts, delay, None, counters),
    )
}

/// For a SYN that is about to get a cookie: finds a rule that refuses its key already. The source may
/// be forged, so this charges nothing, takes no slot and starts no penalty.
#[inline(always)]
pub fn consult(
    frame: impl Frame,
    rules: RuleSet,
    facts: &Facts,
    visit: &mut Visit,
    counters: &mut Counters,
) -> Option<Refusal> {
    first_refusal(
        rules & settings().enforcing_rules,
        #[inline(always)]
        |rule| {
            if conn_limit::judges_opening(rule, &facts.packet) {
                let ruling = consult_connections(frame, rule, facts, visit);
                if ruling.is_refusal() {
                    return conclude_visit(rule, ruling, visit, &facts.packet, counters);
                }
            }
            refusal_before_bucket(rule, facts, true, counters).unwrap_or_else(
                #[inline(always)]
                || consult_bucket(rule, facts, counters),
            )
        },
    )
}

/// The time at which each of `rules` has a token for the packet's key again.
#[inline(always)]
pub fn next_admission(rules: RuleSet, facts: &Facts) -> Moment {
    let mut latest = Moment::UNSET;
    policy::for_each(
        rules & settings().enforcing_rules,
        #[inline(always)]
        |rule| latest = latest.max(charge::next_admission(rule, facts)),
    );
    latest
}

#[inline(always)]
fn first_refusal(rules: RuleSet, mut judge: impl FnMut(RuleRef) -> Ruling) -> Option<Refusal> {
    policy::find_map(
        rules,
        #[inline(always)]
        |rule| {
            let ruling = judge(rule);
            ruling.is_refusal().then_some(Refusal { rule, holds_for: ruling.span() })
        },
    )
}

#[inline(always)]
fn charge_and_delay(
    rule: RuleRef,
    facts: &Facts,
    delay: &mut Delay,
    failures: Option<&mut Failures>,
    counters: &mut Counters,
) -> Ruling {
    if let Some(ruling) = refusal_before_bucket(rule, facts, false, counters) {
        return ruling;
    }
    let ruling = match failures.map(
        #[inline(always)]
        |failures| usual::try_charge(rule, facts, failures, counters),
    ) {
        Some(Outcome::Admitted) => return Ruling::PASS,
        Some(Outcome::RefusedByNetwork) => {
            conclude_refusal(rule, Ruling::REFUSE_ONCE, facts, counters)
        }
        Some(Outcome::Unusual) | None => charge_rule(rule, facts, counters),
    };
    if settings().holds && ruling.is_delay() {
        *delay = delay.and(rule, facts.clock.now() + ruling.span());
    }
    ruling
}

/// Applies the rule's `block`, `prefer` or `per_network`; no rule has two of them. `None` if the packet goes on to the bucket.
#[inline(always)]
fn refusal_before_bucket(
    rule: RuleRef,
    facts: &Facts,
    may_be_forged: bool,
    counters: &mut Counters,
) -> Option<Ruling> {
    let ruling = if !settings().blocking_rules.is_empty() && rule.is_in(settings().blocking_rules) {
        // The cache could not refuse it any faster.
        Ruling::REFUSE_ONCE
    } else if prefer::applies_to(rule) {
        prefer::screen(rule, facts, may_be_forged, counters)
    } else if networks::may_have_bucket(rule, &facts.packet)
        && networks::refused_until(rule, facts) != Moment::UNSET
        // A key that is over its own limit must still earn its penalty.
        && (rule.penalty == Span::ZERO || !charge::is_over_own_limit(rule, facts))
    {
        // It is never cached, since a network has more sources than the cache has room for.
        Ruling::REFUSE_ONCE
    } else {
        return None;
    };
    if ruling.is_refusal() { Some(conclude_refusal(rule, ruling, facts, counters)) } else { None }
}

global_fn!(
    fn conclude_refusal(
        rule: RuleRef,
        ruling: Ruling,
        facts: &Facts,
        counters: &mut Counters,
    ) -> Ruling {
        conclude(rule, ruling, &keys::key(&rule, facts), &facts.packet, counters)
    }
);

global_fn!(
    fn charge_rule(rule: RuleRef, facts: &Facts, counters: &mut Counters) -> Ruling {
        let key = keys::key(&rule, facts);
        let ruling = charge::charge(rule, &key, facts, counters);
        conclude(rule, ruling, &key, &facts.packet, counters)
    }
);

global_fn!(
    fn consult_bucket(rule: RuleRef, facts: &Facts, counters: &mut Counters) -> Ruling {
        let key = keys::key(&rule, facts);
        let ruling = charge::standing_refusal(rule, &key, facts);
        if ruling.is_refusal() {
            conclude(rule, ruling, &key, &facts.packet, counters)
        } else {
            ruling
        }
    }
);

global_fn!(
    /// Applies the rule's `max_open` and its penalty to a SYN.
    fn open_connection(
        frame: impl Frame,
        rule: RuleRef,
        facts: &Facts,
        visit: &mut Visit,
        counters: &mut Counters,
    ) -> Ruling {
        let room = conn_limit::glance(rule, facts, visit);
        if let Some(refusal) = refusal_at_a_glance(rule, room, facts) {
            return refusal;
        }
        let room = conn_limit::take_slot(frame, room, facts, visit, counters);
        if room == Room::SurelyFull && rule.penalty != Span::ZERO {
            charge::penalise(rule, facts, counters);
        }
        room.ruling()
    }
);

global_fn!(
    fn consult_connections(
        frame: impl Frame,
        rule: RuleRef,
        facts: &Facts,
        visit: &mut Visit,
    ) -> Ruling {
        let room = conn_limit::glance(rule, facts, visit);
        match refusal_at_a_glance(rule, room, facts) {
            Some(refusal) => refusal,
            // The key gets its cookie, so that only a completed handshake starts its penalty.
            None if rule.penalty != Span::ZERO => Ruling::PASS,
            None => conn_limit::look_for_slot(frame, room, visit).ruling(),
        }
    }
);

#[inline(always)]
fn refusal_at_a_glance(rule: RuleRef, room: Room, facts: &Facts) -> Option<Ruling> {
    if room == Room::Uncountable {
        return Some(Ruling::REFUSE_ONCE);
    }
    let penalty = (rule.penalty != Span::ZERO).then(|| charge::penalty_in_force(rule, facts));
    penalty.filter(|ruling| ruling.is_refusal())
}

global_fn!(
    /// [`conclude`], for a ruling of the rule's `max_open`.
    fn conclude_visit(
        rule: RuleRef,
        ruling: Ruling,
        visit: &Visit,
        packet: &Packet,
        counters: &mut Counters,
    ) -> Ruling {
        conclude(rule, ruling, &Key { rule: rule.id, ..visit.key }, packet, counters)
    }
);

/// Counts the ruling. On a dry run, a refusal then becomes a pass.
#[inline(always)]
fn conclude(
    rule: RuleRef,
    ruling: Ruling,
    key: &Key,
    packet: &Packet,
    counters: &mut Counters,
) -> Ruling {
    let (counted, ruling) = match ruling {
        _ if ruling.is_delay() => (RuleVerdict::Delayed, ruling),
        _ if !ruling.is_refusal() => (RuleVerdict::Passed, Ruling::PASS),
        _ if rule.dry_run => (RuleVerdict::WouldRefuse, Ruling::PASS),
        _ if rule.action == Action::Drop => (RuleVerdict::Dropped, ruling),
        _ => (RuleVerdict::Rejected, ruling),
    };
    count::ruling(rule, counted, key, packet, counters);
    ruling
}
