//! What a list or a rule would cut off that the operator, or the host itself, relies on.

use ipnet::IpNet;
use limiter_policy::{
    Policy, PrefixSet, Protocol, Rule, Unit,
    text::{self, quoted},
};

use super::{host::Host, session::Session};
use crate::host::sockets::is_link_local;

const LINK_LOCAL: [(&str, &str); 2] = [
    ("fe80::/64", "link-local addresses, from which DHCPv6 answers"),
    ("169.254.169.254/32", "a link-local address, from which clouds serve metadata"),
];

/// Sources that the host needs, and what they are.
pub type Need = (IpNet, String);

pub fn needs(host: &Host) -> Vec<Need> {
    let mut needs = Vec::new();
    for &index in &host.covered {
        let name = host.name(index);
        let gateways = Host::default_routes(Some(index)).filter_map(|route| route.gateway);
        needs.extend(gateways.map(|at| (at.into(), format!("the gateway of {name}"))));
        let own =
            host.addresses.iter().filter(|(own, on)| *on == index && !is_link_local(own.addr()));
        needs
            .extend(own.map(|(own, _)| (own.trunc(), format!("this host's own subnet on {name}"))));
    }
    needs.extend(LINK_LOCAL.map(|(prefix, what)| (prefix.parse().expect("a prefix"), what.into())));
    needs.dedup();
    needs
}

/// A sentence for each need that `dropped` cuts off. `what` is that list's name.
pub fn cut_needs(host: &Host, what: &str, dropped: &[IpNet], allowed: &PrefixSet) -> Vec<String> {
    let warning = |(need, role): Need| {
        let cuts = |entry: &&IpNet| match entry.contains(&need) {
            true => !allowed.covers(&need),
            // One neighbour is likely meant.
            false => {
                entry.prefix_len() < entry.max_prefix_len()
                    && need.contains(*entry)
                    && !allowed.covers(entry)
            }
        };
        let entry = dropped.iter().find(cuts)?;
        let (part, need) =
            (if entry.contains(&need) { "" } else { "part of " }, text::prefix(&need));
        Some(format!(
            "{} in {what} cuts off {part}{need}, {role}; to keep it, allow {need}",
            text::prefix(entry)
        ))
    };
    needs(host).into_iter().filter_map(warning).collect()
}

fn is_exposed(host: &Host, policy: &Policy, session: Session) -> bool {
    let is_allowed = policy.allow.iter().any(|prefix| prefix.contains(&session.client));
    !is_allowed && host.may_meet(session.client)
}

/// Says so, if `deny` or a rule with `block` would drop the session's packets.
pub fn cut_session(host: &Host, policy: &Policy, session: Session) -> Option<String> {
    let entry = policy
        .deny
        .iter()
        .find(|prefix| prefix.contains(&session.client))
        .filter(|_| !policy.dry_run);
    let blocker =
        policy.rules.iter().find(|rule| blocks_all(rule) && applies(policy, rule, session));
    let cause = entry.map(|entry| format!("{} in deny", text::prefix(entry)));
    let cause = cause.or(blocker.map(|rule| format!("rule {}", quoted(&rule.name))))?;
    is_exposed(host, policy, session).then(|| {
        format!("{cause} would cut off this SSH session, which comes from {}", session.client)
    })
}

fn blocks_all(rule: &Rule) -> bool {
    rule.block == Some(Unit::Packets) && !rule.picks_packets()
}

/// A client's port is never a well-known one, so a rule against reflection does not apply.
fn applies(policy: &Policy, rule: &Rule, Session { client, server, port }: Session) -> bool {
    port.is_some_and(|port| rule.ports.contains(port))
        && rule.source_ports.as_ref().is_none_or(|ports| ports.iter().any(|port| port >= 32768))
        && rule.protocols.contains(Protocol::Tcp)
        && !rule.dry_run
        && policy.covers_source(rule, client)
        && server.is_none_or(|server| rule.covers_destination(server))
}

fn over_session(policy: &Policy, rule: &Rule, session: Session) -> Option<String> {
    let (client, applies) = (session.client, applies(policy, rule, session) && !blocks_all(rule));
    let risk = match rule.unit() {
        Unit::Requests => return None,
        Unit::Connections => "can refuse your next login",
        _ => "can stall it",
    };
    let name = quoted(&rule.name);
    applies.then(|| {
        format!("rule {name}: it applies to this SSH session, and {risk}; to be safe, put {client} in its except")
    })
}

pub fn warnings(host: &Host, policy: &Policy, session: Option<Session>) -> Vec<String> {
    let mut warnings = Vec::from_iter(session.and_then(|it| cut_session(host, policy, it)));
    if !policy.deny.is_empty() {
        let allowed = PrefixSet::new(policy.allow.iter().copied());
        warnings.extend(cut_needs(host, "deny", &policy.deny, &allowed));
    }
    if let Some(session) = session.filter(|&session| is_exposed(host, policy, session)) {
        warnings.extend(policy.rules.iter().filter_map(|rule| over_session(policy, rule, session)));
    }
    warnings
}
