//! The core that every hook shares: from a parsed packet to its fate.

use limiter_common::counters::{PerCpu, Verdict};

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
    let mut rules = matching::rules(packet);
    for _ in 0..settings().most_matches {
        if rules.is_empty() {
            break;
        }
        let slot = rules.first();
        let rule = policy::rule(slot);
        if charge::admits(slot, rule, packet, cpu) {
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
