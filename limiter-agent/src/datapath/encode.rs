//! From a policy to the contents of its read-only maps.

use std::net::{Ipv4Addr, Ipv6Addr};

use bytemuck::Zeroable;
use ipnet::IpNet;
use limiter_common::{
    mark::MarkClock,
    rule::{self as kernel, Charge, MAX_RULES, RuleSet, Slot},
    settings::Kind,
    state::{Address, RuleId},
    time::Span,
};

use crate::policy::{Policy, Protocol, Rule};

/// Sizes the marks of a byte rule, since big packets wait longest.
const FULL_PACKET: u32 = 1500;

fn rules_where(policy: &Policy, holds: impl Fn(&Rule) -> bool) -> RuleSet {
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

pub fn rules_by_kind(policy: &Policy) -> [RuleSet; Kind::TABLE_LEN] {
    let tcp = rules_where(policy, |rule| rule.protocol != Protocol::Udp);
    let udp = rules_where(policy, |rule| rule.protocol != Protocol::Tcp);
    let any_port = rules_where(policy, |rule| rule.ports.is_any());
    let mut table = [RuleSet::NONE; Kind::TABLE_LEN];
    for (kind, rules) in [
        (Kind::Udp, udp),
        (Kind::TcpOpening, tcp),
        (Kind::Tcp, tcp),
        (Kind::Hidden, tcp | udp),
        (Kind::UdpLaterFragment, udp & any_port),
        (Kind::TcpLaterFragment, tcp & any_port),
        (Kind::UnknownLaterFragment, any_port),
    ] {
        table[kind as usize] = rules;
    }
    table
}

pub fn rules(policy: &Policy, jiffy: Span) -> Vec<kernel::Rule> {
    let mut table = vec![kernel::Rule::zeroed(); MAX_RULES];
    for (position, rule) in policy.rules.iter().enumerate() {
        let charge = match (rule.rate.amount.is_size, rule.ports.is_any()) {
            (false, _) => Charge::Segments,
            (true, true) => Charge::PacketBytes,
            (true, false) => Charge::DatagramBytes,
        };
        let usual_units = if charge == Charge::Segments { 1 } else { FULL_PACKET };
        table[Slot::of_position(position).index()] = kernel::Rule {
            masks: masks(rule),
            salts: [fastrand::u64(..), fastrand::u64(..)],
            id: RuleId(position as u32),
            mark_clock: MarkClock::for_wait(rule.meter.longest_wait(usual_units), jiffy),
            charge,
            dry_run: rule.dry_run,
            meter: rule.meter,
            ..Zeroable::zeroed()
        };
    }
    table
}

fn masks(rule: &Rule) -> [Address; 2] {
    let v4 = IpNet::new_assert(Ipv4Addr::UNSPECIFIED.into(), rule.ipv4_prefix);
    let v6 = IpNet::new_assert(Ipv6Addr::UNSPECIFIED.into(), rule.ipv6_prefix);
    [v4.netmask().into(), v6.netmask().into()]
}
