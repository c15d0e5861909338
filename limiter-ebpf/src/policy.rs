//! The policy, which the agent freezes before it loads a generation of the programs.

use limiter_common::{
    http::Patterns,
    rule::{Rule, RuleSet, Slot},
    settings::{Frozen, Settings},
};

use crate::raw::{
    bounds::opaque,
    maps::{ReadOnly, section},
};

section!(".rodata.policy": static POLICY: ReadOnly<Frozen> = ReadOnly::new(););

#[inline(always)]
pub fn settings() -> &'static Settings {
    &POLICY.get().settings
}

#[inline(always)]
pub fn rule(slot: Slot) -> &'static Rule {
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
