//! Counting. Each CPU has its own counters, so nothing here is a shared write.

mod heavy;

use limiter_common::{
    counters::{List, PerCpu, Verdict},
    rule::Slot,
    simulation::{Ruling, Simulation},
};

use crate::{
    charge::Bill,
    parse::Packet,
    raw::{maps, policy::settings},
};

#[inline(always)]
pub fn verdict(cpu: &mut PerCpu, slot: Slot, verdict: Verdict, packet: &Packet, bill: &Bill) {
    traffic(cpu, slot, verdict, packet);
    ruling(cpu, slot, verdict, packet, bill);
}

/// All of a verdict but its traffic, which waits for the [`answer`].
#[inline(always)]
pub fn ruling(cpu: &mut PerCpu, slot: Slot, verdict: Verdict, packet: &Packet, bill: &Bill) {
    if verdict.is_refusal() {
        heavy::refusal(cpu, bill.key, bill.address_tag, packet.segments);
    }
    if let Some(simulation) = simulation(packet) {
        simulation.rulings[slot.index()] =
            Ruling { key: bill.key, units: bill.units, verdict: verdict as u32 };
    }
}

/// Once it is known whether a refused packet got its reply.
#[inline(always)]
pub fn answer(cpu: &mut PerCpu, slot: Slot, verdict: Verdict, packet: &Packet) {
    traffic(cpu, slot, verdict, packet);
    if let Some(simulation) = simulation(packet) {
        simulation.rulings[slot.index()].verdict = verdict as u32;
    }
}

#[inline(always)]
fn traffic(cpu: &mut PerCpu, slot: Slot, verdict: Verdict, packet: &Packet) {
    let traffic = &mut cpu.rules[slot.index()][verdict as usize];
    traffic.packets += u64::from(packet.segments);
    traffic.bytes += u64::from(packet.length);
}

#[inline(always)]
pub fn listed(cpu: &mut PerCpu, list: List, packet: &Packet) {
    cpu.totals.lists[list as usize] += u64::from(packet.segments);
    if let Some(simulation) = simulation(packet) {
        simulation.list = list as u32 + 1;
    }
}

#[inline(always)]
fn simulation(packet: &Packet) -> Option<&'static mut Simulation> {
    if !settings().simulated {
        return None;
    }
    core::hint::cold_path();
    let simulation = maps::simulation()?;
    (simulation.source, simulation.family) = (packet.source, packet.family);
    Some(simulation)
}
