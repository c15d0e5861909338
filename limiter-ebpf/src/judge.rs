//! The core that every hook shares: from a parsed packet to its fate.

use limiter_common::{
    counters::{List, PerCpu, Verdict},
    ranges::{Class, Listing},
    rule::{Action, MAX_RULES, RuleSet, Slot},
    settings::Kind,
};

use crate::{
    charge::{self, Answer, Bill},
    count, diagnostics, matching,
    parse::Packet,
    raw::{
        opaque,
        policy::{self, settings},
        verified_once,
    },
};

#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Fate(pub u32);

impl Fate {
    pub const PASS: Self = Self(0);
    pub const DROP: Self = Self(1);
    /// Rules are left in a [`Case`].
    const UNDECIDED: Self = Self(2);
    /// Plus the slot of the rule that refused it.
    const ANSWER: u32 = MAX_RULES as u32;

    /// The rule that wants the sender told.
    #[inline(always)]
    pub fn answering_rule(self) -> Option<Slot> {
        (self.0 >= Self::ANSWER).then(|| Slot::of_index(opaque(self.0.into()) as u32))
    }
}

/// A packet, and the rules that have yet to see it.
///
/// A whole chain of calls gets 512 bytes of stack. So this is in a map, and each step returns to the
/// hook and does not call the next step itself.
#[repr(C)]
pub struct Case {
    pub packet: Packet,
    rules: RuleSet,
    groups: u64,
}

impl Case {
    /// Judges the packet that is here, by all its rules but those `applied` already.
    #[inline(always)]
    pub fn judge(&mut self, applied: RuleSet, cpu: &mut PerCpu) -> Fate {
        let fate = Fate(find_rules(self, applied.0, cpu));
        if fate != Fate::UNDECIDED {
            return fate;
        }
        for _ in 0..settings().rule_count {
            let fate = Fate(apply_first(self, cpu));
            self.rules = self.rules.without_first();
            if fate != Fate::PASS || self.rules.is_empty() {
                return fate;
            }
        }
        Fate::PASS
    }
}

verified_once!(
    fn find_rules(case: &mut Case, applied: u64, cpu: &mut PerCpu) -> u32 {
        let class = matching::before_requests(matching::classify(&case.packet), &case.packet);
        let class = Class { rules: class.rules & !RuleSet(applied), ..class };
        (case.rules, case.groups) = (class.rules, class.groups);
        fate_without_rules(&class, &case.packet, cpu).unwrap_or(Fate::UNDECIDED).0
    }
);

#[inline(always)]
pub fn fate_without_rules(class: &Class, packet: &Packet, cpu: &mut PerCpu) -> Option<Fate> {
    if let Some(list) = list(class.listing, matching::bans::listing(packet), packet) {
        count::listed(cpu, list, packet);
        if list == List::Allow {
            return Some(Fate::PASS);
        } else if !settings().lists_dry_run {
            return Some(Fate::DROP);
        }
    }
    class.rules.is_empty().then_some(Fate::PASS)
}

#[inline(always)]
pub fn list(configured: Listing, commanded: Listing, packet: &Packet) -> Option<List> {
    match (configured, commanded) {
        (Listing::UNLISTED, Listing::UNLISTED) => None,
        _ if packet.kind == Kind::Essential => None,
        (Listing::ALLOWED, _) | (_, Listing::ALLOWED) => Some(List::Allow),
        (Listing::DENIED, _) => Some(List::Deny),
        _ => Some(List::Ban),
    }
}

verified_once!(
    fn apply_first(case: &Case, cpu: &mut PerCpu) -> u32 {
        let (slot, packet) = (case.rules.first(), &case.packet);
        let rule = policy::rule(slot);
        let bill = charge::bill(charge::subject(rule, packet, case.groups), rule, packet);
        rule_on(slot, &bill, packet, settings().answers, cpu).0
    }
);

/// Charges and counts. `may_answer` is a constant that lets the verifier leave replies out.
#[inline(always)]
pub fn rule_on(
    slot: Slot,
    bill: &Bill,
    packet: &Packet,
    may_answer: bool,
    cpu: &mut PerCpu,
) -> Fate {
    let rule = policy::rule(slot);
    let answer = charge::ask(slot, rule, bill, cpu);
    if answer != Answer::REFUSED {
        if settings().holds && answer == Answer::DELAYED {
            count::verdict(cpu, slot, Verdict::Delayed, packet, bill);
        } else {
            count::verdict(cpu, slot, Verdict::Passed, packet, bill);
        }
        Fate::PASS
    } else if rule.dry_run {
        count::verdict(cpu, slot, Verdict::WouldRefuse, packet, bill);
        Fate::PASS
    } else if may_answer && rule.action != Action::Drop {
        count::ruling(cpu, slot, Verdict::Rejected, packet, bill);
        Fate(Fate::ANSWER + slot.index() as u32)
    } else {
        count::verdict(cpu, slot, Verdict::Dropped, packet, bill);
        diagnostics::refusal(packet, cpu);
        Fate::DROP
    }
}
