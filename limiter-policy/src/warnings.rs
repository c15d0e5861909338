//! Rules that are valid and may not do what was meant.

use std::{collections::BTreeSet, fs, ops::RangeInclusive};

use limiter_common::http::WINDOW;

use super::{
    model::Policy,
    rule::{
        Rule,
        challenge::Challenge,
        choices::{Action, KeyBy, Protocol},
        limit::Unit,
    },
};
use crate::text::quoted;

const USUAL_EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=60999;
pub const ACKS_COUNT: &str =
    "and every packet counts, each ACK too; to limit new connections, use unit = \"connections\"";
const FULL_PACKET: u64 = 1500;
const UNPINNED_CHALLENGE: &str = "a challenged connection needs the kernel program for as long as it \
    lasts, so without a pin, stopping the agent resets it and a crash leaves it hanging; set pin";

impl Policy {
    /// Depends on what is listening in this network namespace now.
    pub fn warnings(&self, has_pin: bool) -> Vec<String> {
        let (listening, ephemeral) = (listening_ports(true), ephemeral_ports());
        let about_rules = self.rules.iter().flat_map(|rule| {
            let warnings = about(rule, &listening, &ephemeral).into_iter();
            warnings.map(|warning| format!("rule {}: {warning}", quoted(&rule.name)))
        });
        let idle = self.rules.is_empty() && self.deny.is_empty();
        about_rules
            .chain(self.shadowed())
            .chain(self.blind_spots())
            .chain((self.challenges() && !has_pin).then(|| UNPINNED_CHALLENGE.to_owned()))
            .chain(
                idle.then(|| {
                    "there are no rules, so nothing is limited; add a [[rule]]".to_owned()
                }),
            )
            .collect()
    }

    fn blind_spots(&self) -> Option<String> {
        let of_unit = |unit| self.rules.iter().filter(move |rule| rule.unit() == unit);
        let guarded: BTreeSet<_> =
            of_unit(Unit::Connections).flat_map(|rule| rule.ports.iter()).collect();
        let is_l3 = of_unit(Unit::Requests)
            .flat_map(|rule| rule.ports.iter())
            .any(|port| !guarded.contains(&port));
        let advice = if is_l3 { "; put a rule with unit = \"connections\" beside it" } else { "" };
        self.counts_requests().then(|| {
            format!(
                "a rule that counts requests cannot see TLS, HTTP/2, or a request that is split or \
                 pipelined on purpose, and reads only the first {WINDOW} bytes of a segment{advice}"
            )
        })
    }
}

fn about(rule: &Rule, listening: &BTreeSet<u16>, ephemeral: &RangeInclusive<u16>) -> Vec<String> {
    let mut warnings = Vec::new();
    let unit = rule.unit();
    if unit == Unit::Packets
        && rule.protocol != Protocol::Udp
        && let Some(port) = rule.ports.iter().find(|port| listening.contains(port))
    {
        warnings.push(format!("TCP listens on port {port}, {ACKS_COUNT}"));
    }
    if !unit.implies_tcp() && rule.ports.iter().any(|port| ephemeral.contains(&port)) {
        warnings.push(format!(
            "it covers ephemeral ports ({}-{}), so it also limits replies to this host's own connections; name fewer ports",
            ephemeral.start(),
            ephemeral.end()
        ));
    }
    if rule.action == Action::Truncate && rule.protocol == Protocol::Both {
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
    if unit == Unit::Bytes && rule.meter().capacity() < FULL_PACKET {
        warnings.push(
            "a packet that is larger than the burst can never pass; set burst to at least 1500"
                .to_owned(),
        );
    }
    warnings
}

/// The ports on which this host has a server.
pub fn listening_ports(is_tcp: bool) -> BTreeSet<u16> {
    // An unconnected UDP socket shows as closed.
    let (table, listening) = if is_tcp { ("tcp", "0A") } else { ("udp", "07") };
    let tables = ["", "6"]
        .map(|family| fs::read_to_string(format!("/proc/net/{table}{family}")).unwrap_or_default());
    let ports = tables.iter().flat_map(|table| table.lines()).filter_map(|line| {
        let mut fields = line.split_whitespace();
        let (local, state) = (fields.nth(1)?, fields.nth(1)?);
        u16::from_str_radix(local.rsplit(':').next()?, 16).ok().filter(|_| state == listening)
    });
    ports.collect()
}

fn ephemeral_ports() -> RangeInclusive<u16> {
    let text = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut ends = text.split_whitespace().flat_map(str::parse);
    ends.next().zip(ends.next()).map_or(USUAL_EPHEMERAL_PORTS, |(first, last)| first..=last)
}
