//! Between a rule's keys as the kernel holds them and as people name them.

use std::net::IpAddr;

use ipnet::IpNet;
use limiter_common::{
    command::Target,
    state::{Address, Family, Key},
};

use super::rules::{group_key, masks};
use crate::{
    datapath::rule_table::RuleEntry,
    policy::{KeyBy, Policy, Rule},
    text,
};

/// An address, a prefix, a group's name, or `all`.
pub fn key_label(policy: &Policy, rule: &Rule, key: &Key) -> String {
    match rule.key {
        // A value may be a secret, and only its digest is kept.
        KeyBy::Header if key.family == Family::TEXT => match key.address {
            Address([0, 0]) => "no header".to_owned(),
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

/// The bucket that `address` has under `rule`, or `None` if the rule does not apply to it. For a
/// rule that keys by destination, the address is taken as the destination, and
/// likewise as a header's value.
pub fn bucket_of(
    policy: &Policy,
    rule: &Rule,
    entry: &RuleEntry,
    address: IpAddr,
) -> Option<Target> {
    let by_prefix = || {
        Target::key(Key::of_address(entry.id, &masks(rule), address.into(), Family::of(address)))
    };
    match rule.key {
        KeyBy::Destination => rule.covers_destination(address).then(by_prefix),
        KeyBy::Header => Some(by_prefix()),
        _ if !policy.covers_source(rule, address) => None,
        KeyBy::Source => Some(by_prefix()),
        KeyBy::All => Some(Target::budget(entry.budget)),
        KeyBy::Group => {
            let groups = rule.from.iter().flat_map(|from| &from.groups);
            let first = groups.filter(|&&group| policy.groups[group].contains(address)).min()?;
            let address = Address([group_key(&policy.groups[*first].name), 0]);
            Some(Target::key(Key { address, rule: entry.id, family: Family::V4 }))
        }
    }
}
