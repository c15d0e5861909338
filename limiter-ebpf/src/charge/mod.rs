//! Whether a rule admits a packet: first by its [`marks`], then by its [`bucket`].

mod bucket;
pub mod marks;

use limiter_common::{
    counters::PerCpu,
    rule::{Charge, Rule, Slot},
    state::Key,
};

use self::bucket::Claim;
use crate::{parse::Packet, raw::policy::settings};

#[inline(always)]
pub fn admits(slot: Slot, rule: &Rule, packet: &Packet, cpu: &mut PerCpu) -> bool {
    let family = packet.family;
    let address = packet.source.masked(rule.masks[family.index()]);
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
