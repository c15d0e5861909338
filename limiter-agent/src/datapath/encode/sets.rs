//! Sets of rules, as bits.

use limiter_common::rule::RuleSet;
use limiter_policy::{Policy, Rule};

pub fn rules_where(policy: &Policy, holds: impl Fn(&Rule) -> bool) -> RuleSet {
    let chosen = policy.rules.iter().enumerate().filter(|(_, rule)| holds(rule));
    chosen.fold(RuleSet::NONE, |set, (position, _)| set | RuleSet::only(position))
}
