//! Which lists and rules judge a packet.

pub mod bans;

use limiter_common::{
    ranges::{Class, Listing, Range, Shape, descend},
    rule::RuleSet,
    settings::Kind,
    state::{Address, Family},
};

use crate::{
    parse::Packet,
    raw::{
        opaque,
        policy::{self, Ranges, rules_for_port, settings},
        verified_once,
    },
};

/// The class of the packet's source, with its rules narrowed to those that fit the whole packet.
#[inline(always)]
pub fn classify(packet: &Packet) -> Class {
    let mut rules = by_kind_and_port(packet);
    if !(rules & settings().rules_by_destination).is_empty() {
        let [first, second] = packet.destination.0;
        let class = policy::class(destination_class(first, second, packet.family.index() as u32));
        rules = rules & class.map_or(RuleSet::NONE, |class| class.rules);
    }
    by_source(rules, packet)
}

#[inline(always)]
pub fn by_kind_and_port(packet: &Packet) -> RuleSet {
    let rules = settings().rules_by_kind[opaque(packet.kind as u64) as usize % Kind::TABLE_LEN];
    if packet.kind.shows_port() { rules & rules_for_port(packet.port) } else { rules }
}

#[inline(always)]
pub fn by_source(rules: RuleSet, packet: &Packet) -> Class {
    if settings().has_lists || !(rules & settings().rules_by_source).is_empty() {
        core::hint::cold_path();
        let [first, second] = packet.source.0;
        if let Some(class) =
            policy::class(source_class(first, second, packet.family.index() as u32))
        {
            return Class { rules: rules & class.rules, ..*class };
        }
    }
    Class { rules, groups: 0, listing: Listing::UNLISTED }
}

/// Leaves to the HTTP program the first rule that may count this as a request, and all after it.
#[inline(always)]
pub fn before_requests(class: Class, packet: &Packet) -> Class {
    let requests = class.rules & settings().request_rules;
    if settings().request_rules.is_empty() || requests.is_empty() {
        return class;
    }
    let rules = if packet.payload_length() > 0 {
        class.rules.before(requests)
    } else {
        class.rules & !requests
    };
    Class { rules, ..class }
}

verified_once!(
    fn source_class(first: u64, second: u64, family: u32) -> u32 {
        let (address, [v4, v6]) = (Address([first, second]), settings().source_trees);
        if family == Family::V4.index() as u32 {
            search(&policy::SOURCES_V4, v4, &address)
        } else {
            search(&policy::SOURCES_V6, v6, &address)
        }
    }
);

verified_once!(
    fn destination_class(first: u64, second: u64, family: u32) -> u32 {
        let (address, [v4, v6]) = (Address([first, second]), settings().destination_trees);
        if family == Family::V4.index() as u32 {
            search(&policy::TARGETS_V4, v4, &address)
        } else {
            search(&policy::TARGETS_V6, v6, &address)
        }
    }
);

#[inline(always)]
fn search<R: Range>(tree: &Ranges<R>, shape: Shape, address: &Address) -> u32 {
    (0..shape.levels)
        .fold(shape.root, |index, _| tree.get(index).map_or(0, |node| descend(node, address)))
}
