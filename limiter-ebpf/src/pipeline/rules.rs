//! The one loop over rules. Each admits the packet or refuses it, and a refusal ends the loop.

use limiter_common::{
    counters::Verdict as RuleVerdict,
    rule::{Action, Rule},
};

use super::{
    charge::{charge, is_refused},
    context::Context,
    count, keys,
    verdict::Verdict,
};
use crate::{
    policy::{self, settings},
    raw::global::verified_once,
};

#[inline(always)]
pub fn apply(context: &mut Context) -> Verdict {
    until_refused(context, apply_first)
}

/// For a SYN that is to be challenged: whether a rule refuses its key already. Nothing is charged.
#[inline(always)]
pub fn earlier_refusal(context: &mut Context) -> Verdict {
    until_refused(context, consult_first)
}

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

verified_once!(
    fn apply_first(context: &mut Context) -> Verdict {
        let rule = policy::rule(context.rules.first());
        context.key = keys::key(rule, context);
        conclude(rule, charge(rule, context), context)
    }
);

verified_once!(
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
