//! The tuned path: a plain packet, as far as its first rule if that rule is plain too.
//!
//! It makes no call until it needs a bucket or a list. With the mitigations that most CPUs need, each
//! return costs about as much as everything here.

use core::ops::ControlFlow::{self, Break, Continue};

use limiter_common::{
    counters::{PerCpu, Verdict},
    rule::RuleSet,
    state::Key,
};

use crate::{
    charge::{self, Answer, Bill},
    count, diagnostics,
    judge::{Fate, fate_without_rules},
    matching,
    parse::{Packet, plain},
    raw::{
        frame::Frame,
        policy::{self, settings},
    },
};

/// A pass or a drop, or else the rules that have been applied so far.
type Progress = ControlFlow<Fate, RuleSet>;

#[inline(always)]
pub fn judge(frame: impl Frame, cpu: &mut PerCpu) -> Progress {
    if let Some(packet) = plain::v4(frame) {
        return judge_plain(&packet, cpu);
    }
    core::hint::cold_path();
    match plain::v6(frame) {
        Some(packet) => judge_plain(&packet, cpu),
        None => Continue(RuleSet::NONE),
    }
}

#[inline(always)]
fn judge_plain(packet: &Packet, cpu: &mut PerCpu) -> Progress {
    let class = matching::by_source(matching::by_kind_and_port(packet), packet);
    let first = class.rules.only_first();
    if !(first & !settings().plain_rules).is_empty() {
        core::hint::cold_path();
        return Continue(RuleSet::NONE);
    }
    if let Some(fate) = fate_without_rules(&class, packet, cpu) {
        return Break(fate);
    }
    let (slot, family) = (first.first(), packet.family);
    let rule = policy::rule(slot);
    // With uniform masks, the mark's line can be fetched while the rule is still being looked up.
    let masks = if settings().uniform_keys { &settings().uniform_masks } else { &rule.masks };
    let bill = Bill::new(
        Key { address: packet.source.masked(masks[family.index()]), rule: rule.id, family },
        1,
    );
    if charge::ask(slot, rule, &bill, cpu) == Answer::REFUSED {
        count::verdict(cpu, slot, Verdict::Dropped, packet, &bill);
        diagnostics::refusal(packet, cpu);
        return Break(Fate::DROP);
    }
    count::verdict(cpu, slot, Verdict::Passed, packet, &bill);
    if first == class.rules { Break(Fate::PASS) } else { Continue(first) }
}
