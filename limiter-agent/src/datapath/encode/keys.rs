//! Between a rule's keys as the kernel holds them and as people name them.

use std::net::IpAddr;

use ipnet::IpNet;
use limiter_common::{
    command::Target,
    state::{Address, Family, Key, RuleId},
};
use limiter_policy::{Group, KeyBy, Policy, Rule, text};

use super::rules::{group_key, masks};
use crate::datapath::rule_table::RuleEntry;

/// An address, a prefix, a group's name, or `all`.
pub fn key_label(policy: &Policy, rule: &Rule, key: &Key) -> String {
    match rule.key {
        // A value may be a secret, and only its digest is kept.
        KeyBy::Header if key.family == Family::TEXT => match key.address {
            Address([0, 0]) => "no header".to_owned(),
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

pub fn of_group(rule: RuleId, group: &Group) -> Key {
    Key { address: Address([group_key(&group.name), 0]), rule, family: Family::V4 }
}

/// The key, with `id`, that `address` has under `rule`, or `None` if the rule does not apply to it. For
/// a rule that keys by destination, the address is taken as the destination, and likewise as a
/// header's value.
pub fn key_of(policy: &Policy, rule: &Rule, id: RuleId, address: IpAddr) -> Option<Key> {
    let by_prefix = || Key::of_address(id, &masks(rule), address.into(), Family::of(address));
    match rule.key {
        KeyBy::Destination => rule.covers_destination(address).then(by_prefix),
        KeyBy::Header => Some(by_prefix()),
        _ if !policy.covers_source(rule, address) => None,
        KeyBy::Source => Some(by_prefix()),
        KeyBy::All => Some(Key { rule: id, ..Key::NOBODY }),
        KeyBy::Group => {
            let groups = rule.from.iter().flat_map(|from| &from.groups);
            let first = groups.filter(|&&group| policy.groups[group].contains(address)).min()?;
            Some(of_group(id, &policy.groups[*first]))
        }
    }
}

/// The bucket of that key. A rule with no rate has buckets only for its penalties.
pub fn bucket_of(
    policy: &Policy,
    rule: &Rule,
    entry: &RuleEntry,
    address: IpAddr,
) -> Option<Target> {
    let key = key_of(policy, rule, entry.id, address)
        .filter(|_| rule.limit.is_some() || rule.penalty.is_some())?;
    Some(if rule.key == KeyBy::All { Target::budget(entry.budget) } else { Target::key(key) })
}
