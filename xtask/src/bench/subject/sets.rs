//! Sets of sources, as nftables spells them.

use limiter_testbed::Family;

use crate::bench::rows::DENIED;
use crate::bench::traffic;

/// The expression for a packet's key.
pub fn key(family: Family) -> &'static str {
    match family {
        Family::V4 => "ip saddr",
        Family::V6 => "ip6 saddr & ffff:ffff:ffff:ffff::",
    }
}

/// A set that rules add to.
pub fn dynamic(name: &str, family: Family, size: u64) -> String {
    format!(
        "set {name} {{ type {}; size {size}; flags dynamic, timeout; timeout 2h; gc-interval 1h; }}",
        key_type(family)
    )
}

/// The set `denied`. With a size and no intervals, it gets the fixed hash table, the fastest.
pub fn denied(family: Family) -> String {
    let list: Vec<_> = traffic::denied(family, DENIED).map(|key| key.to_string()).collect();
    format!(
        "set denied {{ type {}; size {DENIED}; elements = {{ {} }}; }}",
        key_type(family),
        list.join(",\n")
    )
}

fn key_type(family: Family) -> &'static str {
    match family {
        Family::V4 => "ipv4_addr",
        Family::V6 => "ipv6_addr",
    }
}
