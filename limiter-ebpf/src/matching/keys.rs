//! Whose bucket pays for a packet under a rule, and how much.

use limiter_common::{
    http::MAX_HEADERS,
    quic::DATAGRAMS_AN_ATTEMPT,
    rule::{Charge, Rule, Slot, Subject},
    settings::PacketKind,
    state::{Address, Family, Key},
};

use crate::{
    facts::Facts,
    shared::policy::{RuleRef, settings},
    wire::packet::Packet,
};

#[inline(always)]
pub fn key(rule: &Rule, facts: &Facts) -> Key {
    let key = key_in_groups(rule, facts, &facts.class.groups);
    if is_quic_attempt(rule, &facts.packet) { Key { rule: rule.id.for_quic(), ..key } } else { key }
}

/// Whether the rule counts the packet as a QUIC connection.
#[inline(always)]
pub fn is_quic_attempt(rule: &Rule, packet: &Packet) -> bool {
    !settings().quic_rules.is_empty() && packet.kind == PacketKind::QuicInitial && rule.counts_quic
}

/// Like [`key`], for a rule that has been matched apart from the others. `groups` contain the source.
#[inline(always)]
pub fn key_in_groups(rule: &Rule, facts: &Facts, groups: &u64) -> Key {
    let packet = &facts.packet;
    match rule.subject {
        Subject::Source | Subject::Everyone => key_by_source(rule, packet.source, packet.family),
        Subject::Destination => {
            Key::of_address(rule.id, &rule.masks, packet.destination, packet.family)
        }
        Subject::Group => {
            let first = Slot::of_lowest_bit(groups & rule.groups);
            let address = Address([settings().group_keys[first.index()], 0]);
            Key { address, rule: rule.id, family: Family::V4 }
        }
        Subject::Header => {
            let named = &facts.identities[usize::from(rule.header) % MAX_HEADERS];
            match named.family {
                Family::TEXT => Key { address: named.address, rule: rule.id, family: Family::TEXT },
                family => Key::of_address(rule.id, &rule.masks, named.address, family),
            }
        }
    }
}

/// For the two subjects that need nothing but the packet.
#[inline(always)]
pub fn key_by_source(rule: &Rule, source: Address, family: Family) -> Key {
    if rule.subject == Subject::Everyone {
        core::hint::cold_path();
        return Key { rule: rule.id, ..Key::NOBODY };
    }
    Key::of_address(rule.id, &rule.masks, source, family)
}

/// What the packet costs, in the rule's unit.
#[inline(always)]
pub fn units(rule: &Rule, packet: &Packet) -> u32 {
    if is_quic_attempt(rule, packet) {
        return u32::from(packet.initials).div_ceil(DATAGRAMS_AN_ATTEMPT);
    } else if !settings().weighs_packets {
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

/// How many packets the rule counts it as. A request or a connection counts once, however many
/// segments GRO has joined.
#[inline(always)]
pub fn packets(rule: RuleRef, packet: &Packet) -> u32 {
    let is_request = settings().weighs_packets && rule.charge == Charge::Request;
    if is_request || is_quic_attempt(&rule, packet) { 1 } else { packet.segments }
}
