//! Counting. Each CPU has its own counters, so nothing here is a shared write.

use limiter_common::{
    counters::{List, PerCpu, Verdict},
    rule::Slot,
};

use crate::parse::Packet;

#[inline(always)]
pub fn verdict(cpu: &mut PerCpu, slot: Slot, verdict: Verdict, packet: &Packet) {
    let traffic = &mut cpu.rules[slot.index()][verdict as usize];
    traffic.packets += u64::from(packet.segments);
    traffic.bytes += u64::from(packet.length);
}

#[inline(always)]
pub fn listed(cpu: &mut PerCpu, list: List, packet: &Packet) {
    cpu.totals.lists[list as usize] += u64::from(packet.segments);
}
