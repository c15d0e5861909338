//! Which list a connection belongs on.

use std::collections::BTreeSet;

use ipnet::IpNet;
use limiter_common::{
    state::{Key, RuleId},
    tcp::ends::Ends,
};
use limiter_policy::{Addresses, KeyBy, Policy, PrefixSet, Rule};

use super::{keys::of_group, rules::masks};

fn members(addresses: &Addresses, policy: &Policy) -> PrefixSet {
    let groups = addresses.groups.iter().flat_map(|&group| &policy.groups[group].prefixes);
    PrefixSet::new(groups.chain(&addresses.prefixes).copied())
}

/// The key of each of `connections` under `rule`, with `id`, or `None` where the rule does not apply.
pub fn keys_of(policy: &Policy, rule: &Rule, id: RuleId, connections: &[Ends]) -> Vec<Option<Key>> {
    if connections.is_empty() {
        return Vec::new();
    }
    let set = |prefixes: &[IpNet]| PrefixSet::new(prefixes.iter().copied());
    let (allowed, excepted) = (set(&policy.allow), members(&rule.except, policy));
    let (from, to) =
        (rule.from.as_ref().map(|from| members(from, policy)), rule.to.as_deref().map(set));
    let groups = BTreeSet::from_iter(rule.from.iter().flat_map(|from| &from.groups));
    let groups = groups.into_iter().map(|&group| &policy.groups[group]);
    let groups: Vec<_> = groups.map(|group| (group, set(&group.prefixes))).collect();
    let masks = masks(rule);
    let key = |ends: &Ends| {
        let client = ends.client().ip();
        let fits = rule.ports.contains(ends.server_port())
            && !(allowed.holds(client) || excepted.holds(client))
            && from.as_ref().is_none_or(|from| from.holds(client))
            && to.as_ref().is_none_or(|to| to.holds(ends.server().ip()));
        match rule.key {
            _ if !fits => None,
            KeyBy::Source => Some(Key::of_address(id, &masks, ends.client, ends.family)),
            KeyBy::Destination => Some(Key::of_address(id, &masks, ends.server, ends.family)),
            KeyBy::All => Some(Key { rule: id, ..Key::NOBODY }),
            KeyBy::Group => {
                let first = groups.iter().find(|(_, members)| members.holds(client));
                first.map(|(group, _)| of_group(id, group))
            }
            KeyBy::Header => None,
        }
    };
    connections.iter().map(key).collect()
}
