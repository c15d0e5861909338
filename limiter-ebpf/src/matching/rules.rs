//! Which rules fit a packet, and what the policy's lists say of its source.

use aya_ebpf::maps::Array;
use limiter_common::{
    ranges::{Class, Listing, Node, Range, Shape, descend},
    rule::RuleSet,
    settings::PacketKind,
    state::{Address, Family},
};

use crate::{
    raw::{bounds::opaque, global::global_fn},
    shared::{
        maps::{
            BY_LENGTH, BY_SOURCE_PORT, CLASSES, PREFERRED, SOURCES_V4, SOURCES_V6, TARGETS_V4,
            TARGETS_V6,
        },
        policy::{RuleRef, rules_for_port, settings},
    },
    wire::packet::Packet,
};

/// The class of the packet's source, with its rules narrowed to those that fit the whole packet.
#[inline(always)]
pub fn classify(packet: &Packet) -> Class {
    narrow(by_headers(packet), packet)
}

/// The rules that fit the packet in all but its addresses. What a packet hides, it is taken to fit.
#[inline(always)]
pub fn by_headers(packet: &Packet) -> RuleSet {
    let mut rules = by_kind_and_port(packet.kind, packet.port());
    let has_any = |rules: RuleSet, of: RuleSet| !of.is_empty() && !(rules & of).is_empty();
    if has_any(rules, settings().rules_by_source_port) && packet.kind.shows_port() {
        rules = BY_SOURCE_PORT.get(packet.source_port().into()).map_or(rules, |&fit| rules & fit);
    }
    if has_any(rules, settings().rules_by_length)
        && packet.kind != PacketKind::LaterFragment
        && packet.kind.shows_source()
    {
        rules = rules & by_length(packet);
    }
    rules
}

/// The rules whose `length` fits. If the datagram may be longer, a rule must fit the longest too.
#[inline(always)]
pub fn by_length(packet: &Packet) -> RuleSet {
    let fitting = |length: u16| BY_LENGTH.get(length.into()).map_or(RuleSet::ALL, |&rules| rules);
    let rules = fitting(packet.matched_length());
    if packet.may_be_longer() { rules & fitting(u16::MAX) } else { rules }
}

/// Looks the packet's addresses up, and keeps those of `rules` that fit them.
#[inline(always)]
pub fn narrow(mut rules: RuleSet, packet: &Packet) -> Class {
    if !packet.kind.shows_source() {
        let listing = if settings().has_deny_list { Listing::DENIED } else { Listing::UNLISTED };
        return Class { rules, groups: u64::MAX, listing };
    }
    if !(rules & settings().rules_by_destination).is_empty() {
        rules = rules & CLASSES.get(destination_class(packet)).map_or(RuleSet::NONE, |to| to.rules);
    }
    if (settings().has_lists || !(rules & settings().rules_by_source).is_empty())
        && let Some(class) = CLASSES.get(source_class(packet))
    {
        return Class { rules: rules & class.rules, ..*class };
    }
    Class { rules, groups: 0, listing: Listing::UNLISTED }
}

/// Whether the rule's `prefer` names the packet's source.
#[inline(always)]
pub fn is_preferred(rule: RuleRef, packet: &Packet) -> bool {
    packet.kind.shows_source()
        && PREFERRED.get(source_class(packet)).is_some_and(|&rules| rule.is_in(rules))
}

#[inline(always)]
pub fn by_kind_and_port(kind: PacketKind, port: u16) -> RuleSet {
    let rules = settings().rules_by_kind[opaque(kind as u64) as usize % PacketKind::TABLE_LEN];
    if kind.shows_port() { rules & rules_for_port(port) } else { rules }
}

/// Those of `rules` that the main hook applies. If the packet may be an HTTP request, the first rule
/// that counts requests and all after it are left to the HTTP program, so that the order holds.
#[inline(always)]
pub fn for_main_hook(rules: RuleSet, packet: &Packet) -> RuleSet {
    let requests = rules & settings().request_rules;
    if !requests.is_empty() && packet.payload_length() > 0 {
        rules.before(requests) | never_deferred(rules, packet)
    } else {
        rules & !requests
    }
}

/// Those of `rules` that [`for_main_hook`] leaves to the HTTP program, if the packet has data.
#[inline(always)]
pub fn for_http_program(rules: RuleSet, packet: &Packet) -> RuleSet {
    rules & !(rules.before(rules & settings().request_rules) | never_deferred(rules, packet))
}

/// The rules that the main hook applies wherever they stand, since only it applies `max_open`.
#[inline(always)]
fn never_deferred(rules: RuleSet, packet: &Packet) -> RuleSet {
    if packet.kind == PacketKind::TcpOpening { rules & settings().cap_rules } else { RuleSet::NONE }
}

global_fn!(
    fn source_class(packet: &Packet) -> u32 {
        let (address, [v4, v6]) = (packet.source, settings().source_trees);
        if packet.family == Family::V4 {
            search(&SOURCES_V4, v4, &address)
        } else {
            search(&SOURCES_V6, v6, &address)
        }
    }
);

global_fn!(
    fn destination_class(packet: &Packet) -> u32 {
        let (address, [v4, v6]) = (packet.destination, settings().destination_trees);
        if packet.family == Family::V4 {
            search(&TARGETS_V4, v4, &address)
        } else {
            search(&TARGETS_V6, v6, &address)
        }
    }
);

#[inline(always)]
fn search<R: Range>(tree: &Array<Node<R>>, shape: Shape, address: &Address) -> u32 {
    (0..shape.levels)
        .fold(shape.root, |index, _| tree.get(index).map_or(0, |node| descend(node, address)))
}
