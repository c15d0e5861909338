//! Whose bucket pays for a packet under a rule, and how much.

use limiter_common::{
    http::MAX_HEADERS,
    rule::{Charge, Rule, Slot, Subject},
    state::{Address, Family, Key},
};

use super::context::Context;
use crate::{policy::settings, wire::packet::Packet};

#[inline(always)]
pub fn key(rule: &Rule, context: &Context) -> Key {
    let packet = &context.packet;
    match rule.subject {
        Subject::Source | Subject::Everyone => key_by_source(rule, packet),
        Subject::Destination => {
            Key::of_address(rule.id, &rule.masks, packet.destination, packet.family)
        }
        Subject::Group => {
            let first = Slot::of_lowest_bit(context.groups & rule.groups);
            let address = Address([settings().group_keys[first.index()], 0]);
            Key { address, rule: rule.id, family: Family::V4 }
        }
        Subject::Header => {
            let named = &context.identities[usize::from(rule.header) % MAX_HEADERS];
            match named.family {
                Family::TEXT => Key { address: named.address, rule: rule.id, family: Family::TEXT },
                family => Key::of_address(rule.id, &rule.masks, named.address, family),
            }
        }
    }
}

/// For the two subjects that need nothing but the packet.
#[inline(always)]
pub fn key_by_source(rule: &Rule, packet: &Packet) -> Key {
    if rule.subject == Subject::Everyone {
        core::hint::cold_path();
        return Key { rule: rule.id, ..Key::NOBODY };
    }
    Key::of_address(rule.id, &rule.masks, packet.source, packet.family)
}

#[inline(always)]
pub fn units(rule: &Rule, packet: &Packet) -> u32 {
    if !settings().weighs_packets {
        return packet.segments;
    }
    core::hint::cold_path();
    match rule.charge {
        Charge::Segments => packet.segments,
        Charge::PacketBytes => packet.length,
        Charge::DatagramBytes => packet.datagram_length,
        Charge::Request => 1,
    }
}
