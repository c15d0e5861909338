//! Which key an open connection counts against.

use limiter_common::{
    state::{Key, RuleId},
    tcp::ends::Ends,
};
use limiter_policy::{Policy, PrefixSet, Rule, Scope};

use super::keys::{Traffic, derive};

/// The key of each of `connections` under `rule`, with `id`, or `None` where the rule does not apply.
pub fn keys_of(policy: &Policy, rule: &Rule, id: RuleId, connections: &[Ends]) -> Vec<Option<Key>> {
    // Sorting long lists takes a while.
    if connections.is_empty() {
        return Vec::new();
    }
    let scope = Scope::sorted(policy, rule);
    let allowed = PrefixSet::new(policy.allow.iter().copied());
    let key = |ends: &Ends| {
        let (client, server) = (ends.client().ip(), ends.server().ip());
        if !rule.ports.contains(ends.server_port()) || allowed.holds(client) {
            return None;
        }
        let traffic = Traffic { source: Some(client), destination: Some(server), header: None };
        derive(rule, &scope, id, traffic)
    };
    connections.iter().map(key).collect()
}
