//! Whether a rule admits a packet: first by its [`marks`], then by its [`bucket`].

mod bucket;
pub mod marks;
mod share;
mod spend;
pub mod wait;

use limiter_common::{
    counters::PerCpu,
    rule::{Charge, Rule, Slot, Subject},
    state::{Address, Family, Key, REPLY_BUDGET},
};

pub use self::bucket::Claim;
use crate::{
    parse::Packet,
    raw::{clock, maps, policy::settings, verified_once},
};

#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Answer(u32);

impl Answer {
    pub const ADMITTED: Self = Self(0);
    pub const REFUSED: Self = Self(1);
    /// Admitted, to wait until the CPU's `hold_until`.
    pub const DELAYED: Self = Self(2);
}

/// What a rule asks of a packet.
pub struct Bill {
    pub key: Key,
    pub address_tag: u64,
    pub units: u32,
}

#[inline(always)]
pub fn bill((address, family): (Address, Family), rule: &Rule, packet: &Packet) -> Bill {
    let units = match rule.charge {
        _ if !settings().charges_bytes => packet.segments,
        Charge::Segments => packet.segments,
        Charge::PacketBytes => packet.length,
        Charge::DatagramBytes => packet.datagram_length,
    };
    Bill::new(Key { address, rule: rule.id, family }, units)
}

impl Bill {
    #[inline(always)]
    pub fn new(key: Key, units: u32) -> Self {
        Self { key, address_tag: settings().seeds.tag(key.address, key.family), units }
    }
}

#[inline(always)]
pub fn ask(slot: Slot, rule: &Rule, bill: &Bill, cpu: &mut PerCpu) -> Answer {
    let mut probe = marks::Probe::new(rule, bill.address_tag, bill.units, cpu);
    if probe.is_marked(rule) {
        return Answer::REFUSED;
    }
    core::hint::cold_path();
    let Some(claim) = maps::claim() else { return Answer::ADMITTED };
    *claim = Claim { key: bill.key, probe, slot, units: bill.units };
    Answer(bucket::charge_bucket(claim, cpu))
}

/// Charges one reply to `reply_rate`.
#[inline(always)]
pub fn admits_reply() -> bool {
    charge_reply(REPLY_BUDGET.into()) != 0
}

verified_once!(
    fn charge_reply(budget: u32) -> u32 {
        spend::spend_budget(&settings().replies, budget as u16, clock::now()).into()
    }
);

/// Whose bucket pays. `groups` are those of the packet's source.
#[inline(always)]
pub fn subject(rule: &Rule, packet: &Packet, groups: u64) -> (Address, Family) {
    let mask = rule.masks[packet.family.index()];
    match rule.subject {
        Subject::Source => (packet.source.masked(mask), packet.family),
        Subject::Destination => (packet.destination.masked(mask), packet.family),
        Subject::Group => {
            let first = Slot::of_lowest_bit(groups & rule.groups);
            (Address([settings().group_keys[first.index()], 0]), Family::V4)
        }
        Subject::Everyone | Subject::Header => (Address([0, 0]), Family::V4),
    }
}
