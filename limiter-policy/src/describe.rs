//! A policy in words.

use std::time::Duration;

use ipnet::IpNet;

use super::{
    model::Policy,
    prefixes::Addresses,
    rule::{
        Rule,
        choices::{Action, KeyBy},
        limit::{Algorithm, Limit},
        protocols::Protocol,
        requests::Requests,
    },
};
use crate::text::{self, counted, listed, quoted};

/// Longer lists of prefixes are only counted.
const MOST_SPELLED_OUT: usize = 4;

impl Policy {
    /// A line for each list and rule, in the order in which they apply.
    pub fn in_words(&self) -> Vec<String> {
        let fate = match self.dry_run {
            true => "counted but not dropped (dry run)",
            false => "dropped, except ICMP that the host needs",
        };
        let lists = [("allow", &self.allow, "passed"), ("deny", &self.deny, fate)];
        let lists =
            lists.into_iter().filter(|(_, list, _)| !list.is_empty()).map(|(name, list, fate)| {
                format!("{name}: everything from {} is {fate}", listed(prefixes(list), "and"))
            });
        let rules = self
            .rules
            .iter()
            .map(|rule| format!("rule {}: {}", quoted(&rule.name), self.describe(rule)));
        let origins = self.origins.iter().map(|(origin, &size)| {
            format!("{origin} stands for {}", counted(size as u64, "prefix"))
        });
        origins.chain(lists).chain(rules).collect()
    }

    pub fn describe(&self, rule: &Rule) -> String {
        let (permission, excess) = match rule.block {
            Some(unit) => (format!("no {} may go", unit.noun()), "each"),
            None => (permission(rule), "the excess"),
        };
        let mut clauses = vec![format!("{permission} {}", self.scope(rule))];
        if rule.holds() {
            let longest = Duration::from(rule.meter().depth()).as_secs_f64();
            clauses.push(format!("a burst is spaced out over up to {longest:.3} s"));
        }
        clauses.push(match rule.action {
            _ if rule.dry_run => format!("{excess} is counted but not refused (dry run)"),
            Action::Drop => format!("{excess} is dropped"),
            Action::Respond => format!(
                "{excess} gets status {}, with at most {}",
                rule.requests.as_ref().map_or(0, |requests| requests.status.as_u16()),
                self.replies.rate.in_words("answer")
            ),
            Action::Truncate => format!(
                "an excess DNS query over UDP is told to ask again over TCP, with at most {}, and other excess is dropped",
                self.replies.rate.in_words("answer")
            ),
            Action::Reject => {
                format!(
                    "{excess} is rejected, with at most {}",
                    self.replies.rate.in_words("answer")
                )
            }
        });
        if rule.counts_quic() && rule.action == Action::Reject && !rule.dry_run {
            clauses.push("over QUIC it is dropped".to_owned());
        }
        if let Some(prefer) = &rule.prefer {
            let regulars = prefer.regular_after.map(|after| {
                format!(
                    "regulars (sources seen twice, {} or more apart, in calm times)",
                    text::duration(after)
                )
            });
            let named = (prefer.sources != Addresses::default() || regulars.is_none())
                .then(|| self.addresses(&prefer.sources));
            clauses.push(format!(
                "half of the burst is kept for {}",
                listed(regulars.into_iter().chain(named), "and")
            ));
        }
        clauses.extend(rule.effects().clauses);
        clauses.join("; ")
    }

    /// The traffic that `rule` matches, such as `to port 53 (UDP)`.
    pub fn scope(&self, rule: &Rule) -> String {
        let protocols = rule.protocols.iter().map(|protocol| match protocol {
            Protocol::Udp if rule.counts_quic() => "QUIC".to_owned(),
            protocol => protocol.to_string(),
        });
        let mut scope = match rule.protocols.have_ports() {
            true => format!("to {} ({})", rule.ports, listed(protocols, "and")),
            false => "by ICMP".to_owned(),
        };
        if let Some(to) = &rule.to {
            scope += &format!(
                " {} {}",
                if rule.protocols.have_ports() { "of" } else { "to" },
                listed(prefixes(to), "or")
            );
        }
        scope.extend(rule.source_ports.iter().map(|ports| format!(", from source {ports}")));
        scope.extend(rule.lengths.iter().map(|lengths| format!(", with a length of {lengths}")));
        if let Some(Requests { methods, paths, .. }) = &rule.requests {
            if !methods.is_empty() {
                scope += &format!(", by {}", listed(methods, "or"));
            }
            if !paths.is_empty() {
                scope += &format!(", for {}", listed(paths.iter().map(|path| quoted(path)), "or"));
            }
        }
        if let Some(from) = &rule.from {
            scope += &format!(", from {} only", self.addresses(from));
        }
        if rule.except != Addresses::default() {
            scope += &format!(", except from {}", self.addresses(&rule.except));
        }
        scope
    }

    fn addresses(&self, addresses: &Addresses) -> String {
        let groups = addresses
            .groups
            .iter()
            .map(|&group| format!("group {}", quoted(&self.groups[group].name)));
        let spelled = addresses.groups.is_empty() || !addresses.prefixes.is_empty();
        listed(groups.chain(prefixes(&addresses.prefixes).into_iter().filter(|_| spelled)), "and")
    }
}

impl Rule {
    /// What the nodes that share the rule must agree on.
    pub fn terms(&self) -> String {
        format!("{}{}", permission(self).trim_end_matches(','), self.effects().fleet_words)
    }
}

fn permission(rule: &Rule) -> String {
    let (send, hold) = match rule.key {
        KeyBy::Destination => ("be sent", "have"),
        _ => ("send", "hold"),
    };
    let rate = rule.limit.map(|limit| format!("{send} {}", allowance(&limit)));
    let cap =
        rule.max_open.map(|most| format!("{hold} {}", counted(most.into(), "open connection")));
    format!("{} may {}", subject(rule), listed(rate.into_iter().chain(cap), "and"))
}

fn subject(rule: &Rule) -> String {
    let lengths = format!("(IPv4 /{}, IPv6 /{})", rule.ipv4_prefix, rule.ipv6_prefix);
    match rule.key {
        KeyBy::Source => format!("each source {lengths}"),
        KeyBy::Destination => format!("each destination {lengths}"),
        KeyBy::All => "all sources together".to_owned(),
        KeyBy::Group => "each group".to_owned(),
        KeyBy::Header => format!("each {} {lengths}", rule.header().unwrap_or_default()),
    }
}

fn allowance(limit: &Limit) -> String {
    let rate = limit.rate.in_words(limit.unit.noun());
    match limit.algorithm {
        Algorithm::TokenBucket | Algorithm::LeakyBucket => {
            format!("{rate}, with a burst of {},", limit.meter.capacity())
        }
        Algorithm::FixedWindow => format!("{rate}, in fixed windows,"),
    }
}

fn prefixes(list: &[IpNet]) -> Vec<String> {
    match list.len() {
        1..=MOST_SPELLED_OUT => list.iter().map(text::prefix).collect(),
        count => vec![counted(count as u64, "prefix")],
    }
}
