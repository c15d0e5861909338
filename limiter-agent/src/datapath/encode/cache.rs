//! Which refusals the kernel may cache, and how much of an address tells sources apart there.
//!
//! The patterns here name every field, so that a new feature fails to compile until it is known
//! whether a cached refusal stays true with it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use limiter_common::{rule::RuleSet, state::Address};
use limiter_policy::{Action, Addresses, KeyBy, Policy, Rule, Unit};

/// The kernel finds NAT64's addresses by their first bits, which no mask may hide.
const SHORTEST_V6_MASK: u8 = 32;

fn is_cacheable(rule: &Rule) -> bool {
    let Rule {
        // An entry's tag covers what these match on, and its expiry what these do.
        name: _,
        ports: _,
        protocols: _,
        to: _,
        from: _,
        except: _,
        ipv4_prefix: _,
        ipv6_prefix: _,
        penalty: _,
        new_keys: _,
        shared: _,
        // A key that is refused gets no cookie.
        challenge: _,
        // Its refusals are never noted, since a repeat of an admitted SYN must pass.
        max_open: _,
        limit: _,
        key,
        requests,
        action,
        dry_run,
    } = rule;
    let key_needs_no_lookup = match key {
        KeyBy::Source | KeyBy::All => true,
        KeyBy::Destination | KeyBy::Group | KeyBy::Header => false,
    };
    let cost_is_in_the_headers = match rule.unit() {
        Unit::Packets | Unit::Connections | Unit::Bytes => true,
        Unit::Requests => false,
    };
    let ends_the_way = match action {
        Action::Drop | Action::Reject | Action::Truncate => !dry_run,
        Action::Respond => false,
    };
    key_needs_no_lookup && cost_is_in_the_headers && ends_the_way && requests.is_none()
}

/// The kernel asks only about the first of these for a port. So a rule for a few addresses gives way
/// to a later one for all, which is the one that a flood will meet.
pub fn cached_rules(policy: &Policy) -> RuleSet {
    let is_narrow = |rule: &Rule| rule.from.is_some() || rule.to.is_some();
    let mut cached = RuleSet::NONE;
    for (position, rule) in policy.rules.iter().enumerate() {
        let covers = |later: &Rule| {
            is_cacheable(later) && !is_narrow(later) && later.ports.overlaps(&rule.ports)
        };
        if is_cacheable(rule) && !(is_narrow(rule) && policy.rules[position..].iter().any(covers)) {
            cached |= RuleSet::only(position);
        }
    }
    cached
}

/// By family: the longest prefix that any list, rule or cached key looks at.
pub fn masks(policy: &Policy) -> [Address; 2] {
    let Policy { allow, deny, groups, rules, replies: _, dry_run: _ } = policy;
    let own = rules.iter().flat_map(|rule| rule.from.iter().chain([&rule.except]));
    let lists = own.map(|Addresses { prefixes, groups: _ }| prefixes);
    let lists = lists.chain([allow, deny]).chain(groups.iter().map(|group| &group.prefixes));
    let keyed = rules.iter().filter(|rule| is_cacheable(rule) && rule.key == KeyBy::Source);
    let families: [(IpAddr, u8); 2] =
        [(Ipv4Addr::UNSPECIFIED.into(), 0), (Ipv6Addr::UNSPECIFIED.into(), SHORTEST_V6_MASK)];
    families.map(|(zero, shortest)| {
        let listed = lists.clone().flatten().filter(|net| net.addr().is_ipv4() == zero.is_ipv4());
        let keys = keyed.clone().map(|rule| rule.key_length(zero));
        let longest = listed.map(IpNet::prefix_len).chain(keys).fold(shortest, u8::max);
        IpNet::new_assert(zero, longest).netmask().into()
    })
}
