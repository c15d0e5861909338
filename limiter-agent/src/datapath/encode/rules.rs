//! Each rule as the kernel holds it.

use std::{
    hash::{Hash, Hasher},
    net::{Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use bytemuck::Zeroable;
use ipnet::IpNet;
use limiter_common::{
    cache::CacheClock,
    rule::{
        Charge, MAX_RULES, RuleSet, Sharing, Slot, Subject, {self as kernel},
    },
    settings::Settings,
    state::{Address, RuleId},
    time::Span,
};
use limiter_policy::{Action, Addresses, Challenge, KeyBy, OnRedisFailure, Policy, Rule, Unit};

use super::requests;
use crate::datapath::rule_table::RuleTable;

/// Sizes the cache entries of a byte rule, since big packets wait longest.
const FULL_PACKET: u32 = 1500;

pub fn by_port(policy: &Policy) -> Vec<RuleSet> {
    let mut table = vec![RuleSet::NONE; 1 << u16::BITS];
    for (position, rule) in policy.rules.iter().enumerate() {
        for port in rule.ports.iter() {
            table[usize::from(port)] |= RuleSet::only(position);
        }
    }
    table
}

/// The rules that fit each source port or each length. `numbers` gives those that a rule is narrowed to. It has one
/// entry if no rule is narrowed.
pub fn by_number<'a, N: Iterator<Item = u16>>(
    policy: &'a Policy,
    numbers: impl Fn(&'a Rule) -> Option<N>,
) -> Vec<RuleSet> {
    let narrowed = Vec::from_iter(
        policy
            .rules
            .iter()
            .enumerate()
            .filter_map(|(at, rule)| Some((RuleSet::only(at), numbers(rule)?))),
    );
    let others = narrowed.iter().fold(RuleSet::ALL, |others, (rule, _)| others & !*rule);
    let mut table = vec![others; if narrowed.is_empty() { 1 } else { 1 << u16::BITS }];
    for (rule, numbers) in narrowed {
        numbers.for_each(|number| table[usize::from(number)] |= rule);
    }
    table
}

pub fn by_slot(policy: &Policy, table: &RuleTable, settings: &Settings) -> Vec<kernel::Rule> {
    let mut slots = vec![kernel::Rule::zeroed(); MAX_RULES];
    for (position, (rule, entry)) in policy.rules.iter().zip(&table.entries).enumerate() {
        let usual_units = if rule.unit() == Unit::Bytes { FULL_PACKET } else { 1 };
        let usual_wait = if rule.penalty.is_some() {
            entry.penalty
        } else {
            entry.meter.longest_wait(usual_units)
        };
        let groups = rule.from.iter().flat_map(|from| &from.groups);
        slots[Slot::of_position(position).index()] = kernel::Rule {
            masks: masks(rule),
            salt: entry.salt(),
            id: entry.id,
            budget: entry.budget,
            cache_clock: CacheClock::for_wait(usual_wait, settings.jiffy),
            charge: charge(rule),
            subject: match rule.key {
                KeyBy::Source => Subject::Source,
                KeyBy::Destination => Subject::Destination,
                KeyBy::Group => Subject::Group,
                KeyBy::All => Subject::Everyone,
                KeyBy::Header => Subject::Header,
            },
            header: requests::place_of_header(policy, rule),
            dry_run: rule.dry_run,
            action: match rule.action {
                Action::Drop => kernel::Action::Drop,
                Action::Reject => kernel::Action::Reject,
                Action::Respond => kernel::Action::Respond,
                Action::Truncate => kernel::Action::Truncate,
            },
            holds: rule.holds(),
            sharing: sharing(rule),
            caps_new_keys: entry.new_keys.is_some(),
            meter: entry.meter,
            penalty: entry.penalty,
            groups: groups.fold(0, |bits, group| bits | 1 << group),
            new_keys: entry.new_keys.unwrap_or(Zeroable::zeroed()),
            unchallenged: match rule.challenge {
                Some(Challenge::Above(limit)) => limit.meter,
                Some(Challenge::Always) | None => Zeroable::zeroed(),
            },
            per_network: rule.per_network.map_or(Zeroable::zeroed(), |it| it.meter),
            max_open: rule.max_open.unwrap_or(0),
            cap_id: rule.max_open.map(|_| cap_id(policy, rule)).unwrap_or_default(),
            regulars_id: regulars_id(&rule.name),
            sighting_shift: rule.regular_after().map_or(0, sighting_shift),
            prefers_regulars: rule.regular_after().is_some(),
            prefers_sources: rule
                .prefer
                .as_ref()
                .is_some_and(|it| it.sources != Addresses::default()),
            counts_quic: rule.counts_quic(),
            // Every field is named, so that a new one fails to compile until it is set here.
            padding: Zeroable::zeroed(),
        };
    }
    slots
}

pub fn masks(rule: &Rule) -> [Address; 2] {
    let families = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    families.map(|zero| IpNet::new_assert(zero, rule.key_length(zero)).netmask().into())
}

pub fn regulars_id(rule: &str) -> RuleId {
    let hash = group_key(rule);
    RuleId((hash ^ hash >> 32) as u32)
}

/// A source that keeps sending becomes a regular at most a sixteenth of `regular_after` late.
fn sighting_shift(regular_after: Duration) -> u8 {
    let period = Span::saturating_from(regular_after / 16).min(Span::seconds(60));
    period.0.max(1).ilog2() as u8
}

fn sharing(rule: &Rule) -> Sharing {
    match rule.shared {
        None => Sharing::Never,
        Some(OnRedisFailure::Local) => Sharing::OrLimitLocally,
        Some(OnRedisFailure::Pass) => Sharing::OrPass,
        Some(OnRedisFailure::Refuse) => Sharing::OrRefuse,
    }
}

pub fn charge(rule: &Rule) -> Charge {
    match rule.unit() {
        Unit::Packets | Unit::Connections => Charge::Segments,
        Unit::Bytes if rule.charges_fragments() => Charge::PacketBytes,
        Unit::Bytes => Charge::DatagramBytes,
        Unit::Requests => Charge::Request,
    }
}

/// A rule's lists of connections last for as long as the same ones belong on them. Then it gets new
/// lists, which the agent fills from the socket tables.
pub fn cap_id(policy: &Policy, rule: &Rule) -> RuleId {
    let Rule { name, ports, to, from, except, key, ipv4_prefix, ipv6_prefix, .. } = rule;
    let mut hasher = fnv::FnvHasher::default();
    (name, ports.to_string(), to, key.to_string(), ipv4_prefix, ipv6_prefix).hash(&mut hasher);
    for addresses in [from.as_ref(), Some(except)] {
        let groups = addresses.iter().flat_map(|addresses| &addresses.groups);
        let groups = groups
            .map(|&group| (group, &policy.groups[group].name, &policy.groups[group].prefixes));
        (addresses.map(|addresses| &addresses.prefixes), Vec::from_iter(groups)).hash(&mut hasher);
    }
    // Empty filters are left out, so that a new kind of filter changes no id in a pin.
    let filters = rule.effects().filters.into_iter().enumerate();
    filters.filter(|(_, values)| !values.is_empty()).for_each(|filter| filter.hash(&mut hasher));
    RuleId((hasher.finish() >> 32) as u32)
}

/// From the name, so that a group keeps its bucket when groups are reordered.
pub fn group_key(name: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(name.as_bytes());
    hasher.finish()
}
