//! What the kernel knows of a policy as a whole.

use anyhow::Result;
use bytemuck::Zeroable;
use limiter_common::{
    budgets,
    cache::WAYS,
    hash::Seeds,
    rule::{Charge, MAX_GROUPS, RuleSet, Slot},
    settings::{PacketKind, Settings},
    time::Span,
};
use limiter_policy::{Action, Addresses, Challenge, KeyBy, Policy, Protocol, Rule, Unit};
use nix::time::{ClockId, clock_getres};

use super::{
    cache,
    ranges::RangeTables,
    rules::{charge, group_key},
    sets::rules_where,
};
use crate::datapath::{options::Options, store};

/// The settings that every generation of one agent has in common. `seeds` are an earlier agent's.
pub fn common(options: &Options, seeds: Option<Seeds>) -> Result<Settings> {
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
        challenge_rules: if options.challenges { RuleSet::ALL } else { RuleSet::NONE },
        // A simulation has no sockets.
        cap_rules: if options.simulated { RuleSet::NONE } else { RuleSet::ALL },
        // Half full at most, so that few lines overflow.
        cache_ways: (2 * options.max_keys).next_multiple_of(WAYS as u32),
        probation_sets: store::probation_sets(options.max_keys),
        max_keys: options.max_keys,
        simulated: options.simulated,
        diagnostics: options.diagnostics,
        shares: options.fleet,
        orphan_fragments: budgets::orphan_fragments(),
        exempt_icmp: budgets::exempt_icmp(),
        all_exempt_icmp: budgets::all_exempt_icmp(),
        ..Settings::zeroed()
    })
}

pub fn for_policy(policy: &Policy, ranges: &RangeTables, common: &Settings) -> Settings {
    let mut group_keys = [0; MAX_GROUPS];
    for (position, group) in policy.groups.iter().enumerate() {
        group_keys[Slot::of_position(position).index()] = group_key(&group.name);
    }
    let challenge_rules = common.challenge_rules & rules_where(policy, Rule::challenges);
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
        rules_by_source_port: rules_where(policy, |rule| rule.source_ports.is_some()),
        rules_by_length: rules_where(policy, |rule| rule.lengths.is_some()),
        blocking_rules: rules_where(policy, |rule| rule.block.is_some()),
        plain_rules: rules_where(policy, |rule| {
            rule.key == KeyBy::Source && rule.shared.is_none() && !rule.holds()
        }),
        quic_rules: rules_where(policy, Rule::counts_quic),
        request_rules: rules_where(policy, |rule| rule.requests.is_some()),
        challenge_rules,
        always_challenge_rules: challenge_rules
            & rules_where(policy, |rule| rule.challenge == Some(Challenge::Always)),
        repeat_rules: rules_where(policy, Rule::spares_repeats),
        cap_rules: common.cap_rules & rules_where(policy, |rule| rule.max_open.is_some()),
        rateless_rules: rules_where(policy, |rule| rule.limit.is_none()),
        preferring_rules: rules_where(policy, |rule| rule.prefer.is_some()),
        network_rules: [0, 1]
            .map(|family| rules_where(policy, |rule| rule.limits_networks()[family])),
        truncates: policy.rules.iter().any(|rule| rule.action == Action::Truncate),
        tcp_rules: rules_for(policy, Protocol::Tcp),
        udp_rules: rules_for(policy, Protocol::Udp) & !rules_where(policy, Rule::counts_quic),
        icmp_rules: rules_for(policy, Protocol::Icmp),
        enforcing_rules: rules_where(policy, |rule| !rule.dry_run),
        fragment_rules: rules_where(policy, Rule::charges_fragments),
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
        // Every field is named, so that a new one fails to compile until it is set here.
        seeds: common.seeds,
        jiffy: common.jiffy,
        cache_ways: common.cache_ways,
        probation_sets: common.probation_sets,
        max_keys: common.max_keys,
        simulated: common.simulated,
        diagnostics: common.diagnostics,
        migrating: common.migrating,
        splices: common.splices,
        padding: common.padding,
        mptcp_key_offset: common.mptcp_key_offset,
        orphan_fragments: common.orphan_fragments,
        exempt_icmp: common.exempt_icmp,
        all_exempt_icmp: common.all_exempt_icmp,
    }
}

fn rules_for(policy: &Policy, protocol: Protocol) -> RuleSet {
    rules_where(policy, |rule| rule.protocols.contains(protocol))
}

fn rules_by_kind(policy: &Policy) -> [RuleSet; PacketKind::TABLE_LEN] {
    let mut table = [RuleSet::NONE; PacketKind::TABLE_LEN];
    let connections = rules_where(policy, |rule| rule.unit() == Unit::Connections);
    for protocol in Protocol::all() {
        let rules = rules_for(policy, protocol);
        match protocol {
            Protocol::Tcp => {
                table[PacketKind::TcpOpening as usize] = rules;
                table[PacketKind::Tcp as usize] = rules & !connections;
            }
            Protocol::Udp => {
                table[PacketKind::QuicInitial as usize] = rules;
                table[PacketKind::Udp as usize] = rules & !connections;
            }
            // What the host needs meets the rules only beyond the budget that exempts it.
            Protocol::Icmp => [PacketKind::Icmp, PacketKind::PathMtuError, PacketKind::OnLink]
                .into_iter()
                .for_each(|kind| table[kind as usize] = rules),
        }
    }
    // These packets show no transport header, so they may belong to a rule of any protocol.
    let any_packet = rules_where(policy, |rule| rule.requests.is_none());
    for kind in [PacketKind::LaterFragment, PacketKind::HiddenPort, PacketKind::HiddenSource] {
        table[kind as usize] = any_packet;
    }
    table
}
