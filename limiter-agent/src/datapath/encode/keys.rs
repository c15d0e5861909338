//! Between a rule's keys as the kernel holds them and as people name them.

use std::net::IpAddr;

use ipnet::IpNet;
use limiter_common::{
    command::Target,
    state::{Address, Family, Key, RuleId},
};
use limiter_policy::{KeyBy, Policy, Rule, Scope, text};

use super::rules::{group_key, masks};
use crate::datapath::rule_table::RuleEntry;

/// An address, a prefix, a group's name, or `all`.
pub fn key_label(policy: &Policy, rule: &Rule, key: &Key) -> String {
    match rule.key {
        // A value may be a secret, and only its digest is kept.
        KeyBy::Header if key.family == Family::TEXT => match key.address {
            Address([0, 0]) => "no header".to_owned(),
            Address([1, 0]) => "malformed header".to_owned(),
            Address([0, digest]) => format!("unseen header #{:08x}", digest >> 32),
            Address([digest, _]) => format!("value #{:08x}", digest >> 32),
        },
        KeyBy::Source | KeyBy::Destination | KeyBy::Header => {
            let address = key.address.to_ip(key.family);
            text::prefix(&IpNet::new_assert(address, rule.key_length(address)))
        }
        KeyBy::Group => {
            let group =
                policy.groups.iter().find(|group| group_key(&group.name) == key.address.0[0]);
            group.map_or("a former group", |group| &group.name).to_owned()
        }
        KeyBy::All => "all".to_owned(),
    }
}

/// The addresses of some traffic, as far as the caller knows them.
#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    pub source: Option<IpAddr>,
    pub destination: Option<IpAddr>,
    /// The address in the HTTP header that the rule keys by.
    pub header: Option<IpAddr>,
}

/// The key that the kernel program gives to `traffic` under `rule`, whose `scope` and `id` these are.
/// It is `None` if a known address is outside the scope, or if the key needs an unknown address.
pub(super) fn derive(rule: &Rule, scope: &Scope, id: RuleId, traffic: Traffic) -> Option<Key> {
    let Traffic { source, destination, header } = traffic;
    let applies = source.is_none_or(|source| scope.covers_source(source))
        && destination.is_none_or(|destination| scope.covers_destination(destination));
    if !applies {
        return None;
    }
    let by_prefix =
        |address: IpAddr| Key::of_address(id, &masks(rule), address.into(), Family::of(address));
    Some(match rule.key {
        KeyBy::Source => by_prefix(source?),
        KeyBy::Destination => by_prefix(destination?),
        KeyBy::Header => by_prefix(header?),
        KeyBy::All => Key { rule: id, ..Key::NOBODY },
        KeyBy::Group => {
            let address = Address([group_key(&scope.group_of(source?)?.name), 0]);
            Key { address, rule: id, family: Family::V4 }
        }
    })
}

/// The key of an address that a user names, or `None` if `rule` does not apply to it. The address is
/// taken as the destination or as the header's value if the rule keys by that, and else as the source.
pub fn key_of(policy: &Policy, rule: &Rule, id: RuleId, address: IpAddr) -> Option<Key> {
    let (address, unknown) = (Some(address), Traffic::default());
    let traffic = match rule.key {
        KeyBy::Source | KeyBy::All | KeyBy::Group => Traffic { source: address, ..unknown },
        KeyBy::Destination => Traffic { destination: address, ..unknown },
        KeyBy::Header => Traffic { header: address, ..unknown },
    };
    derive(rule, &Scope::new(policy, rule), id, traffic)
}

/// The bucket of that key, and then its bucket for QUIC if it has one. A rule with no rate has buckets only for
/// its penalties.
pub fn buckets_of(
    policy: &Policy,
    rule: &Rule,
    entry: &RuleEntry,
    address: IpAddr,
) -> impl Iterator<Item = Target> {
    let key = key_of(policy, rule, entry.id, address)
        .filter(|_| rule.limit.is_some() || rule.penalty.is_some());
    let for_quic =
        key.filter(|_| rule.counts_quic()).map(|key| Key { rule: key.rule.for_quic(), ..key });
    key.into_iter().chain(for_quic).map(|key| target_of(rule, entry, key))
}

/// Where the kernel keeps the bucket of `key`.
pub fn target_of(rule: &Rule, entry: &RuleEntry, key: Key) -> Target {
    let is_budget = rule.key == KeyBy::All && !key.rule.is_for_quic();
    if is_budget { Target::budget(entry.budget) } else { Target::key(key) }
}
