//! Which rules fit a packet, and what the policy's lists say of its source.

use aya_ebpf::{macros::map, maps::Array};
use limiter_common::{
    ranges::{Class, Listing, Node, Range, RangeV4, RangeV6, Shape, descend},
    rule::RuleSet,
    settings::PacketKind,
    state::{Address, Family},
};

use crate::{
    policy::{rules_for_port, settings},
    raw::{bounds::opaque, global::global_fn, maps::MAPPABLE},
    wire::packet::Packet,
};

#[map]
static SOURCES_V4: Array<Node<RangeV4>> = Array::with_max_entries(1, MAPPABLE);
#[map]
static SOURCES_V6: Array<Node<RangeV6>> = Array::with_max_entries(1, 0);
#[map]
static TARGETS_V4: Array<Node<RangeV4>> = Array::with_max_entries(1, MAPPABLE);
#[map]
static TARGETS_V6: Array<Node<RangeV6>> = Array::with_max_entries(1, 0);
#[map]
static CLASSES: Array<Class> = Array::with_max_entries(1, 0);

/// The class of the packet's source, with its rules narrowed to those that fit the whole packet.
#[inline(always)]
pub fn classify(packet: &Packet) -> Class {
    narrow(by_kind_and_port(packet), packet)
}

/// The same, starting from `rules`.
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

#[inline(always)]
pub fn by_kind_and_port(packet: &Packet) -> RuleSet {
    let rules =
        settings().rules_by_kind[opaque(packet.kind as u64) as usize % PacketKind::TABLE_LEN];
    if packet.kind.shows_port() { rules & rules_for_port(packet.port) } else { rules }
}

/// Leaves to the HTTP program the first rule that may count this as a request, and all after it.
#[inline(always)]
pub fn before_requests(rules: RuleSet, packet: &Packet) -> RuleSet {
    let requests = rules & settings().request_rules;
    if !requests.is_empty() && packet.payload_length() > 0 {
        rules.before(requests) | never_deferred(rules, packet)
    } else {
        rules & !requests
    }
}

/// Only the main hook applies caps.
#[inline(always)]
pub fn never_deferred(rules: RuleSet, packet: &Packet) -> RuleSet {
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
