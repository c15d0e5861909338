//! The policy, which the agent freezes before it loads a generation of the programs.
//!
//! The verifier knows the frozen values. So a test of a setting costs nothing, and the verifier removes
//! the code behind one that is off.

use core::ops::Deref;

use bytemuck::{Pod, Zeroable};
use limiter_common::{
    http::Patterns,
    rule::{Rule, RuleSet, Slot},
    settings::Settings,
};

use super::maps::POLICY;
use crate::raw::{bounds::opaque, global::number_argument};

#[inline(always)]
pub fn settings() -> &'static Settings {
    &POLICY.get().settings
}

#[inline(always)]
pub fn rule_in(slot: Slot) -> &'static Rule {
    &POLICY.get().rules[slot.index()]
}

#[inline(always)]
pub fn rules_for_port(port: u16) -> RuleSet {
    POLICY.get().ports[opaque(port.into()) as usize & 0xffff]
}

#[inline(always)]
pub fn patterns() -> &'static Patterns {
    &POLICY.get().patterns
}

/// One rule of the policy. A global function can take this, which it cannot a `&Rule`, because the
/// verifier refuses to pass a pointer to read-only memory.
#[derive(Clone, Copy, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct RuleRef(RuleSet);
number_argument!(RuleRef);

impl RuleRef {
    #[inline(always)]
    pub fn first_of(rules: RuleSet) -> Option<Self> {
        (!rules.is_empty()).then_some(Self(rules.only_first()))
    }

    /// The set that has only this rule.
    #[inline(always)]
    pub fn as_set(self) -> RuleSet {
        self.0
    }

    #[inline(always)]
    pub fn is_in(self, rules: RuleSet) -> bool {
        !(self.0 & rules).is_empty()
    }

    #[inline(always)]
    pub fn slot(self) -> Slot {
        Slot::of_bit(self.0.0)
    }
}

impl Deref for RuleRef {
    type Target = Rule;

    #[inline(always)]
    fn deref(&self) -> &Rule {
        rule_in(self.slot())
    }
}

/// Calls `visit` for each of `rules`, in the order of the file, until it returns a value.
#[inline(always)]
pub fn find_map<T>(mut rules: RuleSet, mut visit: impl FnMut(RuleRef) -> Option<T>) -> Option<T> {
    // The count only bounds the loop for the verifier.
    for _ in 0..settings().rule_count {
        if let found @ Some(_) = visit(RuleRef::first_of(rules)?) {
            return found;
        }
        rules = rules.without_first();
    }
    None
}

#[inline(always)]
pub fn for_each(rules: RuleSet, mut visit: impl FnMut(RuleRef)) {
    find_map::<()>(
        rules,
        #[inline(always)]
        |rule| {
            visit(rule);
            None
        },
    );
}
