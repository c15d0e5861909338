//! Rules that are valid and may not do what was meant.

use std::{collections::BTreeSet, ops::RangeInclusive};

use limiter_common::http::WINDOW;

use super::{
    model::Policy,
    prefixes::Addresses,
    rule::{
        Rule,
        challenge::Challenge,
        choices::{Action, KeyBy},
        limit::Unit,
        protocols::Protocol,
    },
};
use crate::text::{listed, quoted};

pub const ACKS_COUNT: &str =
    "and every packet counts, each ACK too; to limit new connections, use unit = \"connections\"";
pub const UNREADABLE: &str = "in which the rule sees no request; count connections there, or put the rule behind the TLS proxy";
const TLS_PORTS: [u16; 2] = [443, 8443];
const FULL_PACKET: u64 = 1500;
const UNPINNED_CHALLENGE: &str = "a challenged connection needs the kernel program for as long as it \
    lasts, so without a pin, stopping the agent resets it, and after a crash it waits for the next agent; set pin";

/// The facts about a host that some warnings depend on.
pub struct HostPorts {
    /// The ports on which a TCP server listens.
    pub listening: BTreeSet<u16>,
    /// The ports from which the host opens connections of its own.
    pub ephemeral: RangeInclusive<u16>,
}

impl Policy {
    /// A sentence for each thing that may surprise the user on a host with these `ports`.
    pub fn warnings(&self, has_pin: bool, ports: &HostPorts) -> Vec<String> {
        let about_rules = self.rules.iter().flat_map(|rule| {
            let warnings = about(self, rule, ports).into_iter();
            warnings.map(|warning| format!("rule {}: {warning}", quoted(&rule.name)))
        });
        let idle = self.rules.is_empty() && self.deny.is_empty();
        about_rules
            .chain(self.shadowed())
            .chain(self.unguarded_reserves())
            .chain(self.blind_spots())
            .chain((self.challenges() && !has_pin).then(|| UNPINNED_CHALLENGE.to_owned()))
            .chain(
                idle.then(|| {
                    "there are no rules, so nothing is limited; add a [[rule]]".to_owned()
                }),
            )
            .collect()
    }

    /// If so, a rule for packets on that port is no mistake for one that counts connections.
    pub fn limits_connections_to(&self, port: u16) -> bool {
        let counts = |rule: &Rule| rule.limit.is_some_and(|limit| limit.unit == Unit::Connections);
        self.rules.iter().any(|rule| counts(rule) && rule.ports.contains(port))
    }

    fn unguarded_reserves(&self) -> impl Iterator<Item = String> {
        self.rules.iter().enumerate().filter_map(|(position, rule)| {
            let guards = |earlier: &Rule| {
                earlier.key == KeyBy::Source && earlier.limit.is_some() && (rule.dry_run || !earlier.dry_run) && earlier.ports.overlaps(&rule.ports)
            };
            (rule.regular_after().is_some() && !self.rules[..position].iter().any(guards)).then(|| {
                format!("rule {}: one regular client could use the whole bucket; put a rule with key = \"source\" before it", quoted(&rule.name))
            })
        })
    }

    fn blind_spots(&self) -> Option<String> {
        let of_unit = |unit| self.rules.iter().filter(move |rule| rule.unit() == unit);
        let guarded: BTreeSet<_> =
            of_unit(Unit::Connections).flat_map(|rule| rule.ports.iter()).collect();
        let is_unguarded = of_unit(Unit::Requests)
            .flat_map(|rule| rule.ports.iter())
            .any(|port| !guarded.contains(&port));
        let advice =
            if is_unguarded { "; put a rule with unit = \"connections\" beside it" } else { "" };
        // A proxy sends plain requests, one at a time.
        of_unit(Unit::Requests).any(|rule| rule.header().is_none()).then(|| {
            format!(
                "a rule that counts requests cannot see TLS, HTTP/2, or a request that is split or \
                 pipelined on purpose, and reads only the first {WINDOW} bytes of a segment{advice}"
            )
        })
    }
}

/// Says so, if the rule matches the replies to the DNS or NTP queries of this host. One that names
/// sources is taken to spare the host's servers.
fn own_queries(rule: &Rule, ephemeral: &RangeInclusive<u16>) -> Option<String> {
    // With the lengths that a reply may have. Some NTP clients ask from port 123 itself.
    let services = [("DNS", 53, 40..=4200, None), ("NTP", 123, 76..=1300, Some(123))];
    let harmed = services.into_iter().filter(|(_, port, lengths, own_port)| {
        rule.source_ports.as_ref().map_or(rule.block.is_some(), |ports| ports.contains(*port))
            && rule.lengths.as_ref().is_none_or(|own| own.iter().any(|it| lengths.contains(&it)))
            && rule.ports.iter().any(|port| ephemeral.contains(&port) || Some(port) == *own_port)
    });
    let names = listed(harmed.map(|(name, ..)| name), "and");
    let meets_replies = rule.protocols.contains(Protocol::Udp)
        && rule.unit().charges_every_packet()
        && rule.from.is_none()
        && rule.except == Addresses::default();
    (meets_replies && !names.is_empty()).then(|| {
        let harm = if rule.block.is_some() { "blocks" } else { "limits" };
        format!("it {harm} the replies to this host's own {names} queries; name only the ports that you serve, or put the host's servers in except")
    })
}

fn about(
    policy: &Policy,
    rule: &Rule,
    HostPorts { listening, ephemeral }: &HostPorts,
) -> Vec<String> {
    let mut warnings = Vec::new();
    let unit = rule.unit();
    if unit == Unit::Packets
        && rule.block.is_none()
        && rule.protocols.contains(Protocol::Tcp)
        && let Some(port) = rule
            .ports
            .iter()
            .find(|&port| listening.contains(&port) && !policy.limits_connections_to(port))
    {
        warnings.push(format!("TCP listens on port {port}, {ACKS_COUNT}"));
    }
    warnings.extend(own_queries(rule, ephemeral));
    if unit.charges_every_packet()
        && rule.protocols.have_ports()
        && rule.source_ports.is_none()
        && rule.ports.iter().any(|port| ephemeral.contains(&port))
    {
        warnings.push(format!(
            "it covers ephemeral ports ({}-{}), so it also limits replies to this host's own connections; name fewer ports",
            ephemeral.start(),
            ephemeral.end()
        ));
    }
    if rule.action == Action::Truncate && rule.protocols.contains(Protocol::Tcp) {
        warnings.push(
            "a client that asks again over TCP meets the same empty bucket; use proto = \"udp\""
                .to_owned(),
        );
    }
    if rule.penalty.is_some()
        && rule.challenge != Some(Challenge::Always)
        && matches!(rule.key, KeyBy::Source | KeyBy::Group)
    {
        warnings.push(
            "a source can be forged, so anyone can bring the penalty on someone else; for TCP, challenge = \"always\" prevents that".to_owned(),
        );
    }
    if unit == Unit::Requests
        && !rule.ports.is_any()
        && let Some(port) = TLS_PORTS.into_iter().find(|&port| rule.ports.contains(port))
    {
        warnings.push(format!("port {port} usually carries TLS, {UNREADABLE}"));
    }
    if unit == Unit::Bytes && rule.meter().capacity() < FULL_PACKET {
        warnings.push(
            "a packet that is larger than the burst can never pass; set burst to at least 1500"
                .to_owned(),
        );
    }
    warnings
}
