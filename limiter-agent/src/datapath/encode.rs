//! From a policy to the contents of its read-only maps.

use std::{
    hash::Hasher,
    net::{Ipv4Addr, Ipv6Addr},
};

use anyhow::Result;
use bytemuck::Zeroable;
use ipnet::IpNet;
use limiter_common::{
    fleet::Sharing,
    mark::{MarkClock, Seeds},
    rule::{self as kernel, Charge, MAX_GROUPS, MAX_RULES, RuleSet, Slot, Subject},
    settings::{Kind, Settings},
    state::Address,
    time::Span,
};
use nix::time::{ClockId, clock_getres};

use super::{Options, ranges::RangeTables, roster::Roster, tables::Tables};
use crate::policy::{Action, Addresses, KeyBy, OnRedisFailure, Policy, Protocol, Rule, Unit};

/// Sizes the marks of a byte rule, since big packets wait longest.
const FULL_PACKET: u32 = 1500;

/// Marks are voided this many times while the table turns over once.
const MARK_EPOCHS_PER_TURNOVER: u32 = 8;

/// The settings that every generation of one agent has in common.
pub struct Constants {
    settings: Settings,
}

impl Constants {
    pub fn new(options: &Options, tables: &Tables) -> Result<Self> {
        let random = || getrandom::u64().map(|word| word | 1).map_err(anyhow::Error::msg);
        let settings = Settings {
            seeds: Seeds {
                address: [random()?, random()?, random()?, random()?],
                units: random()?,
                v6: random()?,
            },
            jiffy: Span::saturating_from(clock_getres(ClockId::CLOCK_MONOTONIC_COARSE)?.into()),
            mark_lines: if options.marks { tables.mark_lines } else { 0 },
            keys_per_mark_epoch: options.max_keys
                / (MARK_EPOCHS_PER_TURNOVER * super::cpu_count()?),
            simulated: options.simulated,
            diagnostics: log::log_enabled!(target: "limiter_ebpf", log::Level::Debug),
            ..Settings::zeroed()
        };
        Ok(Self { settings })
    }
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

pub fn settings(policy: &Policy, ranges: &RangeTables, constants: &Constants) -> Settings {
    let plain_rules = || policy.rules.iter().filter(|rule| is_plain(rule));
    let uniform_masks = plain_rules().next().map(masks).unwrap_or_default();
    let mut group_keys = [0; MAX_GROUPS];
    for (position, group) in policy.groups.iter().enumerate() {
        group_keys[Slot::of_position(position).index()] = group_key(&group.name);
    }
    Settings {
        rule_count: policy.rules.len() as u32,
        has_lists: !(policy.allow.is_empty() && policy.deny.is_empty()),
        lists_dry_run: policy.dry_run,
        uniform_keys: plain_rules().all(|rule| masks(rule) == uniform_masks),
        uniform_masks,
        charges_bytes: policy.rules.iter().any(|rule| rule.limit.unit == Unit::Bytes),
        rules_by_source: rules_where(policy, |rule| {
            rule.from.is_some() || rule.except != Addresses::default()
        }),
        rules_by_destination: rules_where(policy, |rule| rule.to.is_some()),
        request_rules: rules_where(policy, |rule| rule.requests.is_some()),
        plain_rules: rules_where(policy, is_plain),
        source_trees: ranges.sources.shapes(),
        destination_trees: ranges.destinations.shapes(),
        rules_by_kind: rules_by_kind(policy),
        group_keys,
        holds: policy.holds(),
        answers: policy.answers(),
        shares: policy.rules.iter().any(|rule| rule.shared.is_some()),
        replies: policy.replies.meter,
        ..constants.settings
    }
}

fn is_plain(rule: &Rule) -> bool {
    matches!(rule.limit.unit, Unit::Packets | Unit::Connections)
        && (&rule.key, &rule.action) == (&KeyBy::Source, &Action::Drop)
        && rule.to.is_none()
        && !rule.dry_run
        && !rule.holds()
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
    let requests = rules_where(policy, |rule| rule.requests.is_some());
    let every_fragment = rules_where(policy, |rule| rule.ports.is_any()) & !connections & !requests;
    let mut table = [RuleSet::NONE; Kind::TABLE_LEN];
    for (kind, rules) in [
        (Kind::Udp, udp),
        (Kind::TcpOpening, tcp),
        (Kind::Tcp, tcp & !connections),
        (Kind::Hidden, (tcp | udp) & !requests),
        (Kind::UdpLaterFragment, udp & every_fragment),
        (Kind::TcpLaterFragment, tcp & every_fragment),
        (Kind::UnknownLaterFragment, every_fragment),
    ] {
        table[kind as usize] = rules;
    }
    table
}

pub fn rules(policy: &Policy, roster: &Roster, constants: &Constants) -> Vec<kernel::Rule> {
    let mut table = vec![kernel::Rule::zeroed(); MAX_RULES];
    for (position, (rule, member)) in policy.rules.iter().zip(&roster.members).enumerate() {
        let (charge, usual_units) = match (rule.limit.unit, rule.ports.is_any()) {
            (Unit::Bytes, true) => (Charge::PacketBytes, FULL_PACKET),
            (Unit::Bytes, false) => (Charge::DatagramBytes, FULL_PACKET),
            _ => (Charge::Segments, 1),
        };
        let usual_wait = if rule.penalty.is_some() {
            member.penalty
        } else {
            member.meter.longest_wait(usual_units)
        };
        let groups = rule.from.iter().flat_map(|from| &from.groups);
        table[Slot::of_position(position).index()] = kernel::Rule {
            masks: masks(rule),
            salt: fastrand::u64(..),
            id: member.id,
            budget: member.budget,
            mark_clock: MarkClock::for_wait(usual_wait, constants.settings.jiffy),
            charge,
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
            sharing: if constants.settings.simulated { Sharing::Never } else { sharing(rule) },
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

fn masks(rule: &Rule) -> [Address; 2] {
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
