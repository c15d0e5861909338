//! The core that every hook shares: from a parsed packet to its fate.

use limiter_common::{
    counters::{List, PerCpu, Verdict},
    ranges::Listing,
};

use crate::{
    charge, count, diagnostics, matching,
    parse::Packet,
    raw::policy::{self, settings},
};

pub enum Fate {
    Pass,
    Drop,
}

#[inline(always)]
pub fn judge(packet: &Packet, cpu: &mut PerCpu) -> Fate {
    let class = matching::classify(packet);
    if class.listing == Listing::ALLOWED {
        count::listed(cpu, List::Allow, packet);
        return Fate::Pass;
    }
    if class.listing == Listing::DENIED {
        count::listed(cpu, List::Deny, packet);
        if !settings().lists_dry_run {
            return Fate::Drop;
        }
    }
    let mut rules = class.rules;
    for _ in 0..settings().rule_count {
        if rules.is_empty() {
            break;
        }
        let slot = rules.first();
        let rule = policy::rule(slot);
        if charge::admits(slot, rule, packet, class.groups, cpu) {
            count::verdict(cpu, slot, Verdict::Passed, packet);
        } else if rule.dry_run {
            count::verdict(cpu, slot, Verdict::WouldRefuse, packet);
        } else {
            count::verdict(cpu, slot, Verdict::Dropped, packet);
            diagnostics::refusal(packet, cpu);
            return Fate::Drop;
        }
        rules = rules.without_first();
    }
    Fate::Pass
}
