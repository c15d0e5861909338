//! The one loop over rules. Each admits the packet or refuses it, and a refusal ends the loop.

use bytemuck::{NoUninit, Zeroable};
use limiter_common::{
    counters::Verdict as RuleVerdict,
    rule::{Action, Rule, RuleSet},
};

use super::{
    cap,
    charge::{charge, is_refused, next_admission},
    context::Context,
    count, keys,
    verdict::Verdict,
};
use crate::{
    policy::{self, settings},
    raw::{frame::Frame, global::global_fn},
};

#[inline(always)]
pub fn apply(context: &mut Context) -> Verdict {
    until_refused(context, apply_first)
}

/// The same where a packet may open a connection.
#[inline(always)]
pub fn apply_with_caps(frame: impl Frame, context: &mut Context) -> Verdict {
    until_refused(
        context,
        #[inline(always)]
        |context| {
            let verdict = if cap::is_due(context) { cap_first(frame, context) } else { Capped::No };
            match verdict {
                Capped::No => apply_first(context),
                Capped::Passed => Verdict::Undecided,
                Capped::Refused => refuse_first(context),
            }
        },
    )
}

/// For a SYN that is to be challenged: whether a rule refuses its key already. Nothing is charged.
#[inline(always)]
pub fn earlier_refusal(frame: impl Frame, context: &mut Context) -> Verdict {
    until_refused(
        context,
        #[inline(always)]
        |context| {
            if cap::is_due(context) && is_first_full(frame, context) {
                refuse_first(context)
            } else {
                consult_first(context)
            }
        },
    )
}

/// For a segment that the rules have admitted, and that may complete a handshake.
#[inline(always)]
pub fn follow_connection(frame: impl Frame, context: &mut Context) -> Verdict {
    let followers = cap::followers(&context.packet);
    if followers.is_empty() {
        return Verdict::Undecided;
    }
    context.rules = followers;
    until_refused(
        context,
        #[inline(always)]
        |context| {
            if cap::refuses_segment(frame, context) {
                refuse_first(context)
            } else {
                Verdict::Undecided
            }
        },
    )
}

/// Puts off the end of a refusal until each of `rules` has a token for the packet's key.
#[inline(always)]
pub fn wait_for_all(rules: RuleSet, context: &mut Context) {
    let refusing = core::mem::replace(&mut context.rules, rules);
    until_refused(context, wait_for_first);
    context.rules = refusing;
}

global_fn!(
    fn wait_for_first(context: &mut Context) -> Verdict {
        let rule = policy::rule(context.rules.first());
        if !rule.dry_run {
            context.key = keys::key(rule, context);
            context.refused_until = context.refused_until.max(next_admission(rule, context));
        }
        Verdict::Undecided
    }
);

#[inline(always)]
fn until_refused(context: &mut Context, first: impl Fn(&mut Context) -> Verdict) -> Verdict {
    for _ in 0..settings().rule_count {
        if context.rules.is_empty() {
            break;
        }
        let verdict = first(context);
        if verdict != Verdict::Undecided {
            return verdict;
        }
        context.rules = context.rules.without_first();
    }
    Verdict::Undecided
}

global_fn!(
    fn apply_first(context: &mut Context) -> Verdict {
        let rule = policy::rule(context.rules.first());
        context.key = keys::key(rule, context);
        conclude(rule, charge(rule, context), context)
    }
);

/// Whether a rule's cap has settled the matter, so that its rate is not charged.
#[derive(Clone, Copy, NoUninit, Zeroable)]
#[repr(u32)]
enum Capped {
    No = 0,
    Passed,
    Refused,
}

global_fn!(
    fn cap_first(frame: impl Frame, context: &mut Context) -> Capped {
        if cap::refuses_opening(frame, true, context) {
            Capped::Refused
        } else if (context.rules.only_first() & settings().rateless_rules).is_empty() {
            Capped::No
        } else {
            conclude_first(false, context);
            Capped::Passed
        }
    }
);

global_fn!(
    fn is_first_full(frame: impl Frame, context: &mut Context) -> bool {
        !policy::rule(context.rules.first()).dry_run && cap::refuses_opening(frame, false, context)
    }
);

#[inline(always)]
fn refuse_first(context: &mut Context) -> Verdict {
    conclude_first(true, context)
}

global_fn!(
    fn conclude_first(is_refused: bool, context: &mut Context) -> Verdict {
        let ruling = if is_refused { RuleVerdict::Dropped } else { RuleVerdict::Passed };
        conclude(policy::rule(context.rules.first()), ruling, context)
    }
);

global_fn!(
    fn consult_first(context: &mut Context) -> Verdict {
        let rule = policy::rule(context.rules.first());
        context.key = keys::key(rule, context);
        if rule.dry_run || !is_refused(rule, context) {
            return Verdict::Undecided;
        }
        conclude(rule, RuleVerdict::Dropped, context)
    }
);

#[inline(always)]
fn conclude(rule: &Rule, ruling: RuleVerdict, context: &mut Context) -> Verdict {
    let (ruling, verdict) = match ruling {
        admitted if !admitted.is_refusal() => (admitted, Verdict::Undecided),
        _ if rule.dry_run => (RuleVerdict::WouldRefuse, Verdict::Undecided),
        _ if rule.action == Action::Drop => (RuleVerdict::Dropped, Verdict::Refused),
        _ => (RuleVerdict::Rejected, Verdict::Rejected),
    };
    let Context { rules, key, packet, counters, .. } = context;
    count::ruling(rules.first(), ruling, (key, None), packet, counters);
    verdict
}
