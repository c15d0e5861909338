//! One event for a whole crowd, with the networks that it came from.

use limiter_policy::{
    Rule,
    text::{counted, listed, quoted},
};

use super::event::{Event, NetworkShare};
use crate::features::traffic::Refused;

const MOST_NETWORKS: usize = 10;
const MOST_IN_WORDS: usize = 5;

/// `packets` is how many `rule` has refused in the time that `refused` covers.
pub fn event(rule: &Rule, packets: u64, refused: &Refused) -> Event {
    let shares = refused
        .networks()
        .into_iter()
        .map(|(prefix, own)| (prefix, own as f64 / refused.packets as f64));
    let shares = Vec::from_iter(shares.take(MOST_NETWORKS).filter(|&(_, share)| share >= 0.01));
    let named = &shares[..shares.len().min(MOST_IN_WORDS)];
    let rest = 1.0 - named.iter().map(|(_, share)| share).sum::<f64>();
    let parts = named.iter().map(|(prefix, share)| format!("{:.0}% from {prefix}", 100.0 * share));
    let parts =
        parts.chain((rest >= 0.01).then(|| format!("{:.0}% from other networks", 100.0 * rest)));
    let origin = if named.is_empty() {
        "no network sent 1% of them".to_owned()
    } else {
        listed(parts, "and")
    };
    let dry_run = if rule.dry_run { " (a dry run)" } else { "" };
    let (name, count) = (quoted(&rule.name), counted(packets, "packet"));
    let network = |&(prefix, share)| NetworkShare {
        prefix,
        packets: f64::round(share * packets as f64) as u64,
    };
    Event {
        rule: Some(rule.name.clone()),
        packets: Some(packets),
        prefixes: shares.iter().map(|&(prefix, _)| prefix).collect(),
        networks: shares.iter().map(network).collect(),
        ..Event::new("crowd", format!("rule {name} refused {count} of a crowd{dry_run}: {origin}"))
    }
}
