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

/// What a rule asks of a packet.
pub struct Bill {
    pub key: Key,
    pub address_tag: u64,
    pub units: u32,
}

/// `groups` are those of the packet's source.
#[inline(always)]
pub fn bill(rule: &Rule, packet: &Packet, groups: u64) -> Bill {
    let (address, family) = subject(rule, packet, groups);
    let units = match rule.charge {
        _ if !settings().charges_bytes => packet.segments,
        Charge::Segments => packet.segments,
        Charge::PacketBytes => packet.length,
        Charge::DatagramBytes => packet.datagram_length,
    };
    Bill {
        key: Key { address, rule: rule.id, family },
        address_tag: settings().seeds.tag(address, family),
        units,
    }
}

#[inline(always)]
pub fn admits(slot: Slot, rule: &Rule, bill: &Bill, cpu: &mut PerCpu) -> bool {
    let mut probe = marks::Probe::new(rule, bill.address_tag, bill.units, cpu);
    if probe.is_marked(rule) {
        return false;
    }
    core::hint::cold_path();
    let claim = Claim { key: bill.key, probe, slot, units: bill.units };
    bucket::charge_bucket(&claim, cpu) == bucket::ADMITTED
}

#[inline(always)]
fn subject(rule: &Rule, packet: &Packet, groups: u64) -> (Address, Family) {
    if settings().uniform_keys {
        // The mark's line can then be fetched while the rule is still being looked up.
        return (
            packet.source.masked(settings().uniform_masks[packet.family.index()]),
            packet.family,
        );
    }
    let mask = rule.masks[packet.family.index()];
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
