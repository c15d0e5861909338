//! Whether a rule admits a packet: first by its [`marks`], then by its [`bucket`].

mod bucket;
pub mod marks;
mod spend;

use limiter_common::{
    counters::PerCpu,
    rule::{Charge, Rule, Slot, Subject},
    state::{Address, Family, Key},
};

use self::bucket::Claim;
use crate::{parse::Packet, raw::policy::settings};

/// `groups` are those of the packet's source.
#[inline(always)]
pub fn admits(slot: Slot, rule: &Rule, packet: &Packet, groups: u64, cpu: &mut PerCpu) -> bool {
    let (address, family) = subject(rule, packet, groups);
    let units = match rule.charge {
        Charge::Segments => packet.segments,
        Charge::PacketBytes => packet.length,
        Charge::DatagramBytes => packet.datagram_length,
    };
    let key_tag = settings().seeds.tag(rule.salts[family.index()], address);
    let probe = marks::Probe::new(rule, key_tag, units);
    if probe.is_marked(rule) {
        return false;
    }
    let claim = Claim { key: Key { address, rule: rule.id, family }, probe, slot, units };
    bucket::charge_bucket(&claim, cpu) == bucket::ADMITTED
}

#[inline(always)]
fn subject(rule: &Rule, packet: &Packet, groups: u64) -> (Address, Family) {
    let mask = rule.masks[packet.family.index()];
    if settings().only_source_keys {
        return (packet.source.masked(mask), packet.family);
    }
    match rule.subject {
        Subject::Source => (packet.source.masked(mask), packet.family),
        Subject::Destination => (packet.destination.masked(mask), packet.family),
        Subject::Group => {
            let first = Slot::of_lowest_bit(groups & rule.groups);
            (Address([settings().group_keys[first.index()], 0]), Family::V4)
        }
        Subject::Everyone => (Address([0, 0]), Family::V4),
    }
}
