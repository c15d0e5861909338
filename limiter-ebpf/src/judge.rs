//! The core that every hook shares: from a parsed packet to its fate.

use limiter_common::{
    counters::{List, PerCpu, Verdict},
    ranges::Listing,
    rule::{RuleSet, Slot},
    settings::Kind,
};

use crate::{
    charge, count, diagnostics, matching,
    parse::Packet,
    raw::{
        policy::{self, settings},
        verified_once,
    },
};

#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Fate(pub u32);

impl Fate {
    pub const PASS: Self = Self(0);
    pub const DROP: Self = Self(1);
}

#[inline(always)]
pub fn judge(packet: &Packet, cpu: &mut PerCpu) -> Fate {
    let class = matching::classify(packet);
    if let Some(list) = list(class.listing, matching::bans::listing(packet), packet) {
        count::listed(cpu, list, packet);
        if list == List::Allow {
            return Fate::PASS;
        } else if !settings().lists_dry_run {
            return Fate::DROP;
        }
    }
    if class.rules.is_empty() {
        return Fate::PASS;
    }
    // The first rule stands outside the loop, where the packet can stay in registers.
    let fate = apply(class.rules.first(), packet, class.groups, cpu);
    let later = class.rules.without_first();
    if fate != Fate::PASS || later.is_empty() {
        return fate;
    }
    Fate(apply_in_order(later.0, &{ *packet }, class.groups, cpu))
}

#[inline(always)]
fn list(configured: Listing, commanded: Listing, packet: &Packet) -> Option<List> {
    match (configured, commanded) {
        (Listing::UNLISTED, Listing::UNLISTED) => None,
        _ if packet.kind == Kind::Essential => None,
        (Listing::ALLOWED, _) | (_, Listing::ALLOWED) => Some(List::Allow),
        (Listing::DENIED, _) => Some(List::Deny),
        _ => Some(List::Ban),
    }
}

verified_once! {
    fn apply_in_order(rules: u64, packet: &Packet, groups: u64, cpu: &mut PerCpu) -> u32 {
        let mut rules = RuleSet(rules);
        for _ in 1..settings().rule_count {
            let fate = apply(rules.first(), packet, groups, cpu);
            rules = rules.without_first();
            if fate != Fate::PASS || rules.is_empty() {
                return fate.0;
            }
        }
        Fate::PASS.0
    }
}

#[inline(always)]
fn apply(slot: Slot, packet: &Packet, groups: u64, cpu: &mut PerCpu) -> Fate {
    let rule = policy::rule(slot);
    let bill = charge::bill(rule, packet, groups);
    if charge::admits(slot, rule, &bill, cpu) {
        count::verdict(cpu, slot, Verdict::Passed, packet, &bill);
        Fate::PASS
    } else if rule.dry_run {
        count::verdict(cpu, slot, Verdict::WouldRefuse, packet, &bill);
        Fate::PASS
    } else {
        count::verdict(cpu, slot, Verdict::Dropped, packet, &bill);
        diagnostics::refusal(packet, cpu);
        Fate::DROP
    }
}
