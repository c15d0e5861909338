//! Which refusals the kernel may cache, and how much of an address tells sources apart there.
//!
//! Whether one rule's refusals can be cached at all is decided in [`Rule::effects`].

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use limiter_common::{rule::RuleSet, state::Address};
use limiter_policy::{Addresses, KeyBy, Policy, Rule};

/// The kernel finds NAT64's addresses by their first bits, which no mask may hide.
const SHORTEST_V6_MASK: u8 = 32;

fn is_cacheable(rule: &Rule) -> bool {
    rule.effects().is_cacheable
}

/// The kernel asks only about the first of these for a port. So a rule for a few addresses gives way
/// to a later one for all, which is the one that a flood will meet.
pub fn cached_rules(policy: &Policy) -> RuleSet {
    let is_narrow = |rule: &Rule| rule.from.is_some() || rule.to.is_some();
    let mut cached = RuleSet::NONE;
    for (position, rule) in policy.rules.iter().enumerate() {
        let covers = |later: &Rule| {
            !is_narrow(later) && later.ports.overlaps(&rule.ports) && is_cacheable(later)
        };
        if is_cacheable(rule) && !(is_narrow(rule) && policy.rules[position..].iter().any(covers)) {
            cached |= RuleSet::only(position);
        }
    }
    cached
}

/// By family: the longest prefix that any list, rule or cached key looks at.
pub fn masks(policy: &Policy) -> [Address; 2] {
    let Policy { allow, deny, groups, rules, geo: _, origins: _, replies: _, dry_run: _ } = policy;
    let own = rules.iter().flat_map(|rule| {
        rule.from.iter().chain([&rule.except]).chain(rule.prefer.iter().map(|it| &it.sources))
    });
    let lists = own.map(|Addresses { prefixes, groups: _ }| prefixes);
    let lists = lists.chain([allow, deny]).chain(groups.iter().map(|group| &group.prefixes));
    let keyed = rules.iter().filter(|rule| {
        is_cacheable(rule) && (rule.key == KeyBy::Source || rule.regular_after().is_some())
    });
    let families: [(IpAddr, u8); 2] =
        [(Ipv4Addr::UNSPECIFIED.into(), 0), (Ipv6Addr::UNSPECIFIED.into(), SHORTEST_V6_MASK)];
    families.map(|(zero, shortest)| {
        let listed = lists.clone().flatten().filter(|net| net.addr().is_ipv4() == zero.is_ipv4());
        let keys = keyed.clone().map(|rule| rule.key_length(zero));
        let longest = listed.map(IpNet::prefix_len).chain(keys).fold(shortest, u8::max);
        IpNet::new_assert(zero, longest).netmask().into()
    })
}
