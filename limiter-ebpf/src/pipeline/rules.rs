//! The one loop over rules. Each admits the packet or refuses it, and a refusal ends the loop.

use limiter_common::{counters::Verdict as RuleVerdict, rule::Action};

use super::{charge::charge, context::Context, count, keys, verdict::Verdict};
use crate::{
    policy::{self, settings},
    raw::global::verified_once,
};

#[inline(always)]
pub fn apply(context: &mut Context) -> Verdict {
    for _ in 0..settings().rule_count {
        if context.rules.is_empty() {
            break;
        }
        let verdict = apply_first(context);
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
        let (ruling, verdict) = match charge(rule, context) {
            admitted if !admitted.is_refusal() => (admitted, Verdict::Undecided),
            _ if rule.dry_run => (RuleVerdict::WouldRefuse, Verdict::Undecided),
            _ if rule.action == Action::Drop => (RuleVerdict::Dropped, Verdict::Refused),
            _ => (RuleVerdict::Rejected, Verdict::Rejected),
        };
        let Context { rules, key, packet, counters, .. } = context;
        count::ruling(rules.first(), ruling, (key, None), packet, counters);
        verdict
    }
);
