//! Counting. Each CPU has its own counters, so they need no atomic instructions.

use limiter_common::{
    counters::{Counters, Exception, List, Verdict as RuleVerdict},
    heavy::Spot,
    rule::Slot,
    simulation::Simulation,
    state::{Key, RuleId},
};

use super::{diagnostics, heavy, sampling};
use crate::{
    matching::keys,
    raw::{atomic::Word, bounds::opaque, global::global_fn},
    shared::{
        clock,
        policy::{RuleRef, settings},
    },
    verdict::Verdict,
    wire::packet::Packet,
};

/// Counts what a rule made of a packet.
///
/// The traffic of a delay or a rejection is counted later, once it is known whether that worked.
#[inline(always)]
pub fn ruling(
    rule: RuleRef,
    verdict: RuleVerdict,
    key: &Key,
    packet: &Packet,
    counters: &mut Counters,
) {
    ruling_in(
        (rule, rule.slot()),
        verdict,
        (key, None),
        keys::packets(rule, packet),
        packet,
        counters,
    );
}

/// [`ruling`], for the cache, which keeps the rule's slot and the key's `spot` among the heavy keys.
#[inline(always)]
pub fn ruling_in(
    (rule, slot): (RuleRef, Slot),
    verdict: RuleVerdict,
    (key, spot): (&Key, Option<Spot>),
    packets: u32,
    packet: &Packet,
    counters: &mut Counters,
) {
    if !matches!(verdict, RuleVerdict::Delayed | RuleVerdict::Rejected) {
        add_traffic(slot, verdict, packets, packet.length, counters);
    }
    if verdict.is_refusal() {
        let spot = spot.unwrap_or(Spot::of(key, &settings().seeds));
        heavy::note_refusal(key, spot, packets, counters);
        diagnostics::sample_refusal(verdict, packet);
    }
    sampling::offer(key, verdict.is_refusal(), packets, packet, counters);
    if let Some(simulation) = simulation(packet) {
        let ruling = &simulation.rulings[rule.slot().index()];
        Word::set_all(&ruling.key, bytemuck::cast(*key));
        ruling.units.set(keys::units(&rule, packet).into());
        ruling.verdict.set(verdict as u64);
    }
}

/// Counts a rejection, as a drop if no reply could be made, and gives the packet's verdict.
#[inline(always)]
pub fn answer(
    rule: RuleRef,
    is_answered: bool,
    packet: &Packet,
    counters: &mut Counters,
) -> Verdict {
    let counted = if is_answered { RuleVerdict::Rejected } else { RuleVerdict::Dropped };
    traffic(rule, counted, packet, counters);
    if let Some(simulation) = clock::simulation() {
        simulation.rulings[rule.slot().index()].verdict.set(counted as u64);
    }
    if is_answered { Verdict::Reply } else { Verdict::Drop }
}

#[inline(always)]
pub fn traffic(rule: RuleRef, verdict: RuleVerdict, packet: &Packet, counters: &mut Counters) {
    add_traffic(rule.slot(), verdict, keys::packets(rule, packet), packet.length, counters);
}

#[inline(always)]
fn add_traffic(
    slot: Slot,
    verdict: RuleVerdict,
    packets: u32,
    bytes: u32,
    counters: &mut Counters,
) {
    let is_known = core::intrinsics::is_val_statically_known(verdict as u32);
    let index = if is_known { verdict as usize } else { opaque(verdict as u64) as usize };
    if let Some(traffic) = counters.rules[slot.index()].get_mut(index) {
        traffic.packets += u64::from(packets);
        traffic.bytes += u64::from(bytes);
    }
}

#[inline(always)]
pub fn listed(list: List, packet: &Packet, counters: &mut Counters) {
    counters.totals.lists[list as usize] += u64::from(packet.segments);
    if list != List::Allow {
        note_dropped_source(list.id().0, packet, counters);
    }
    if let Some(simulation) = simulation(packet) {
        simulation.list.set(list as u64 + 1);
    }
}

global_fn!(
    fn note_dropped_source(list_id: u32, packet: &Packet, counters: &mut Counters) {
        if packet.kind.shows_source() {
            let key = Key {
                address: packet.source.network(),
                rule: RuleId(list_id),
                family: packet.family,
            };
            heavy::note_listed(&key, packet.segments, counters);
            sampling::offer(&key, true, packet.segments, packet, counters);
        }
    }
);

#[inline(always)]
pub fn exception(exception: Exception, packet: &Packet, counters: &mut Counters) {
    counters.totals.exceptions[exception as usize] += u64::from(packet.segments);
    simulation(packet);
}

/// The simulation, if there is one. This also tells it that something has judged the packet.
#[inline(always)]
fn simulation(packet: &Packet) -> Option<&'static Simulation<Word>> {
    let simulation = clock::simulation()?;
    let source = Key { address: packet.source, rule: RuleId(1), family: packet.family };
    Word::set_all(&simulation.source, bytemuck::cast(source));
    Some(simulation)
}
