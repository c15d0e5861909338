//! Counting. Each CPU has its own counters, so nothing here is a shared write.

use limiter_common::{
    counters::{Counters, Exception, List, Verdict as RuleVerdict},
    heavy::Spot,
    rule::{Charge, Slot},
    simulation::Simulation,
    state::{Key, RuleId},
};

use super::{context::Context, diagnostics, heavy, keys, verdict::Verdict};
use crate::{
    clock,
    policy::{self, settings},
    raw::{atomic::Word, bounds::opaque, global::global_fn},
    wire::packet::Packet,
};

/// The traffic of a delay or a rejection is counted once it is known whether that worked.
#[inline(always)]
pub fn ruling(
    slot: Slot,
    verdict: RuleVerdict,
    (key, spot): (&Key, Option<Spot>),
    packet: &Packet,
    counters: &mut Counters,
) {
    if !matches!(verdict, RuleVerdict::Delayed | RuleVerdict::Rejected) {
        traffic(slot, verdict, packet, counters);
    }
    if verdict.is_refusal() {
        let spot = spot.unwrap_or(Spot::of(key, &settings().seeds));
        heavy::note_refusal(key, spot, packets(slot, packet), counters);
        diagnostics::sample_refusal(verdict, packet);
    }
    heavy::sample(key, verdict.is_refusal(), packets(slot, packet), packet, counters);
    if let Some(simulation) = simulation(packet) {
        let ruling = &simulation.rulings[slot.index()];
        Word::set_all(&ruling.key, bytemuck::cast(*key));
        ruling.units.set(keys::units(policy::rule(slot), packet).into());
        ruling.verdict.set(verdict as u64);
    }
}

/// Ends a rejection.
#[inline(always)]
pub fn answer(is_answered: bool, context: &mut Context) -> Verdict {
    let slot = context.rules.first();
    let ruling = if is_answered { RuleVerdict::Rejected } else { RuleVerdict::Dropped };
    traffic(slot, ruling, &context.packet, &mut context.counters);
    if let Some(simulation) = clock::simulation() {
        simulation.rulings[slot.index()].verdict.set(ruling as u64);
    }
    if is_answered { Verdict::Answered } else { Verdict::Refused }
}

/// Ends a delay, for each rule that asked for one.
#[inline(always)]
pub fn delay(verdict: RuleVerdict, context: &mut Context) {
    for _ in 0..settings().rule_count {
        if !count_first_delay(context, verdict as u64) {
            break;
        }
    }
}

global_fn!(
    /// False if it was the last.
    fn count_first_delay(context: &mut Context, verdict: u64) -> bool {
        let Some(&verdict) = RuleVerdict::ALL.get(verdict as usize) else { return false };
        traffic(context.delayed.first(), verdict, &context.packet, &mut context.counters);
        context.delayed = context.delayed.without_first();
        !context.delayed.is_empty()
    }
);

#[inline(always)]
pub fn traffic(slot: Slot, verdict: RuleVerdict, packet: &Packet, counters: &mut Counters) {
    let is_known = core::intrinsics::is_val_statically_known(verdict as u32);
    let index = if is_known { verdict as usize } else { opaque(verdict as u64) as usize };
    if let Some(traffic) = counters.rules[slot.index()].get_mut(index) {
        traffic.packets += u64::from(packets(slot, packet));
        traffic.bytes += u64::from(packet.length);
    }
}

#[inline(always)]
fn packets(slot: Slot, packet: &Packet) -> u32 {
    let is_request = settings().weighs_packets && policy::rule(slot).charge == Charge::Request;
    if is_request { 1 } else { packet.segments }
}

#[inline(always)]
pub fn listed(list: List, context: &mut Context) {
    context.counters.totals.lists[list as usize] += u64::from(context.packet.segments);
    if let Some(simulation) = simulation(&context.packet) {
        simulation.list.set(list as u64 + 1);
    }
}

#[inline(always)]
pub fn exception(exception: Exception, context: &mut Context) {
    context.counters.totals.exceptions[exception as usize] += u64::from(context.packet.segments);
    simulation(&context.packet);
}

/// Also tells it that something has judged the packet.
#[inline(always)]
fn simulation(packet: &Packet) -> Option<&'static Simulation<Word>> {
    let simulation = clock::simulation()?;
    let source = Key { address: packet.source, rule: RuleId(1), family: packet.family };
    Word::set_all(&simulation.source, bytemuck::cast(source));
    Some(simulation)
}
