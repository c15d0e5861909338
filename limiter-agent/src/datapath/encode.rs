//! From a policy to the contents of its read-only maps.

use std::{
    hash::Hasher,
    net::{Ipv4Addr, Ipv6Addr},
};

use anyhow::Result;
use bytemuck::Zeroable;
use ipnet::IpNet;
use limiter_common::{
    budgets,
    cache::{CacheClock, WAYS},
    fleet::Sharing,
    hash::Seeds,
    rule::{self as kernel, Charge, MAX_GROUPS, MAX_RULES, RuleSet, Slot, Subject},
    settings::{Kind, Settings},
    state::Address,
    time::Span,
};
use nix::time::{ClockId, clock_getres};

use super::{Options, buckets, cache, ranges::RangeTables, roster::Roster};
use crate::policy::{Action, Addresses, KeyBy, OnRedisFailure, Policy, Protocol, Rule, Unit};

/// Sizes the cache entries of a byte rule, since big packets wait longest.
const FULL_PACKET: u32 = 1500;

/// The settings that every generation of one agent has in common. `seeds` are an earlier agent's.
pub fn common_settings(options: &Options, seeds: Option<Seeds>) -> Result<Settings> {
    let mut random = [0u64; 7];
    if options.simulated {
        // So that a replay gives the same result every time.
        fastrand::Rng::with_seed(1).fill(bytemuck::cast_slice_mut(&mut random));
    } else {
        getrandom::fill(bytemuck::cast_slice_mut(&mut random)).map_err(anyhow::Error::msg)?;
    }
    Ok(Settings {
        seeds: seeds.unwrap_or(bytemuck::cast(random.map(|word| word | 1))),
        jiffy: Span::saturating_from(clock_getres(ClockId::CLOCK_MONOTONIC_COARSE)?.into()),
        cached_rules: if options.cache { RuleSet::ALL } else { RuleSet::NONE },
        // Half full at most, so that few lines overflow.
        cache_ways: (2 * options.max_keys).next_multiple_of(WAYS as u32),
        probation_sets: buckets::probation_sets(options.max_keys),
        max_keys: options.max_keys,
        simulated: options.simulated,
        diagnostics: options.diagnostics,
        shares: options.fleet,
        orphan_fragments: budgets::orphan_fragments(),
        exempt_icmp: budgets::exempt_icmp(),
        ..Settings::zeroed()
    })
}

pub fn rules_where(policy: &Policy, holds: impl Fn(&Rule) -> bool) -> RuleSet {
    let chosen = policy.rules.iter().enumerate().filter(|(_, rule)| holds(rule));
    chosen.fold(RuleSet::NONE, |set, (position, _)| set | RuleSet::only(position))
}

pub fn ports(policy: &Policy) -> Vec<RuleSet> {
    let mut table = vec![RuleSet::NONE; 1 << u16::BITS];
    for (position, rule) in policy.rules.iter().enumerate() {
        for port in rule.ports.iter() {
            table[usize::from(port)] |= RuleSet::only(position);
        }
    }
    table
}

pub fn settings(policy: &Policy, ranges: &RangeTables, common: &Settings) -> Settings {
    let mut group_keys = [0; MAX_GROUPS];
    for (position, group) in policy.groups.iter().enumerate() {
        group_keys[Slot::of_position(position).index()] = group_key(&group.name);
    }
    Settings {
        rule_count: policy.rules.len() as u32,
        has_lists: !(policy.allow.is_empty() && policy.deny.is_empty()),
        lists_dry_run: policy.dry_run,
        has_deny_list: !policy.deny.is_empty(),
        cache_salt: fastrand::u64(..),
        cache_masks: cache::masks(policy),
        cached_rules: common.cached_rules & cache::cached_rules(policy),
        weighs_packets: policy.rules.iter().any(|rule| charge(rule) != Charge::Segments),
        rules_by_source: rules_where(policy, |rule| {
            rule.from.is_some() || rule.except != Addresses::default()
        }),
        rules_by_destination: rules_where(policy, |rule| rule.to.is_some()),
        request_rules: rules_where(policy, |rule| rule.requests.is_some()),
        tcp_rules: rules_where(policy, |rule| rule.protocol != Protocol::Udp),
        udp_rules: rules_where(policy, |rule| rule.protocol != Protocol::Tcp),
        enforcing_rules: rules_where(policy, |rule| !rule.dry_run),
        fragment_rules: rules_where(policy, |rule| {
            rule.ports.is_any() && matches!(rule.limit.unit, Unit::Packets | Unit::Bytes)
        }),
        datagram_rules: rules_where(policy, |rule| {
            charge(rule) == Charge::DatagramBytes && !rule.dry_run
        }),
        source_trees: ranges.sources.shapes(),
        destination_trees: ranges.destinations.shapes(),
        rules_by_kind: rules_by_kind(policy),
        group_keys,
        holds: policy.holds(),
        answers: policy.answers(),
        shares: common.shares && policy.rules.iter().any(|rule| rule.shared.is_some()),
        replies: policy.replies.meter,
        ..*common
    }
}

fn charge(rule: &Rule) -> Charge {
    match rule.limit.unit {
        Unit::Packets | Unit::Connections => Charge::Segments,
        Unit::Bytes if rule.ports.is_any() => Charge::PacketBytes,
        Unit::Bytes => Charge::DatagramBytes,
        Unit::Requests => Charge::Request,
    }
}

/// From the name, so that a group keeps its bucket when groups are reordered.
pub fn group_key(name: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(name.as_bytes());
    hasher.finish()
}

fn rules_by_kind(policy: &Policy) -> [RuleSet; Kind::TABLE_LEN] {
    let tcp = rules_where(policy, |rule| rule.protocol != Protocol::Udp);
    let udp = rules_where(policy, |rule| rule.protocol != Protocol::Tcp);
    let connections = rules_where(policy, |rule| rule.limit.unit == Unit::Connections);
    let any_packet = rules_where(policy, |rule| rule.requests.is_none());
    let mut table = [RuleSet::NONE; Kind::TABLE_LEN];
    for (kind, rules) in [
        (Kind::Udp, udp),
        (Kind::TcpOpening, tcp),
        (Kind::Tcp, tcp & !connections),
        (Kind::LaterFragment, any_packet),
        (Kind::HiddenPort, any_packet),
        (Kind::HiddenSource, any_packet),
    ] {
        table[kind as usize] = rules;
    }
    table
}

pub fn rules(policy: &Policy, roster: &Roster, settings: &Settings) -> Vec<kernel::Rule> {
    let mut table = vec![kernel::Rule::zeroed(); MAX_RULES];
    for (position, (rule, member)) in policy.rules.iter().zip(&roster.members).enumerate() {
        let usual_units = if rule.limit.unit == Unit::Bytes { FULL_PACKET } else { 1 };
        let usual_wait = if rule.penalty.is_some() {
            member.penalty
        } else {
            member.meter.longest_wait(usual_units)
        };
        let groups = rule.from.iter().flat_map(|from| &from.groups);
        table[Slot::of_position(position).index()] = kernel::Rule {
            masks: masks(rule),
            salt: member.salt(),
            id: member.id,
            budget: member.budget,
            cache_clock: CacheClock::for_wait(usual_wait, settings.jiffy),
            charge: charge(rule),
            subject: match rule.key {
                KeyBy::Source => Subject::Source,
                KeyBy::Destination => Subject::Destination,
                KeyBy::Group => Subject::Group,
                KeyBy::All => Subject::Everyone,
                KeyBy::Header => Subject::Header,
            },
            header: super::requests::place_of_header(policy, rule),
            dry_run: rule.dry_run,
            action: match rule.action {
                Action::Drop => kernel::Action::Drop,
                Action::Reject => kernel::Action::Reject,
                Action::Respond => kernel::Action::Respond,
            },
            holds: rule.holds(),
            sharing: sharing(rule),
            caps_newcomers: member.newcomers.is_some(),
            meter: member.meter,
            penalty: member.penalty,
            groups: groups.fold(0, |bits, group| bits | 1 << group),
            newcomers: member.newcomers.unwrap_or(Zeroable::zeroed()),
            ..Zeroable::zeroed()
        };
    }
    table
}

pub fn masks(rule: &Rule) -> [Address; 2] {
    let families = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    families.map(|zero| IpNet::new_assert(zero, rule.key_length(zero)).netmask().into())
}

fn sharing(rule: &Rule) -> Sharing {
    match rule.shared {
        None => Sharing::Never,
        Some(OnRedisFailure::Local) => Sharing::OrLimitLocally,
        Some(OnRedisFailure::Pass) => Sharing::OrPass,
        Some(OnRedisFailure::Refuse) => Sharing::OrRefuse,
    }
}
