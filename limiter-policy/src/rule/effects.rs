//! What each setting of a rule means for the rest of the limiter: for its description, cached
//! refusals, reloads, a fleet, and the warnings about rules that do nothing.
//!
//! [`Rule::effects`] names every field of a rule. A new setting does not compile until it is named
//! there, and that is the one place to say what it changes in [`Effects`].

use bytemuck::bytes_of;
use limiter_common::{networks::PREFIX_LENGTHS, time::Span};

use super::{
    challenge::Challenge,
    choices::{Action, KeyBy, OnRedisFailure},
    fields::Rule,
    lengths::Lengths,
    limit::Unit,
    ports::Ports,
};
use crate::text;

pub struct Effects {
    /// Clauses for the end of the rule's description, in `check` and in the log.
    pub(crate) clauses: Vec<String>,
    /// Whether the kernel may answer a refused source from its cache. A cache entry is found by the
    /// packet's addresses and the rules that its headers fit, so it is false if the verdict depends on anything else.
    pub is_cacheable: bool,
    /// What a bucket counts, and for whom. A reload or a restart keeps a rule's buckets only while
    /// this stays the same. It is stored in the pin and is part of the fleet's digest, so a rule
    /// that leaves a new setting out must keep the text that it has today.
    pub bucket_meaning: String,
    /// What else the nodes of a fleet must agree on to share buckets. Add bytes at the end, and only
    /// for a rule that uses the new setting, or a fleet stops sharing during an upgrade.
    pub fleet_bytes: Vec<u8>,
    /// The same in words, after the rate. A node shows them when it disagrees with another.
    pub(crate) fleet_words: String,
    /// What the rule matches on besides protocols, ports and addresses: for each such setting, the
    /// values of which one must fit. An empty list fits everything.
    pub filters: Vec<Vec<String>>,
    /// Whether the rule is of use even where another rule has a stricter limit.
    pub(crate) does_more_than_limit: bool,
}

impl Rule {
    pub fn effects(&self) -> Effects {
        let Self {
            // Buckets follow the name, so the agent puts it in front of `bucket_meaning`.
            name: _,
            // These choose the traffic, and a cache entry tells it apart by them. Buckets outlast a
            // change to them, and the nodes of a fleet may differ in them.
            ports: _,
            protocols: _,
            source_ports,
            lengths,
            to: _,
            from: _,
            except: _,
            // Read through `meter`, `unit` and `is_leaky`, which cover a rule with no rate too.
            limit: _,
            block,
            // The kernel never caches a refusal by the cap, since a repeat of an admitted SYN must pass.
            max_open: _,
            // A refusal by the network is not cached, and each node of a fleet has its own networks.
            per_network: _,
            prefer,
            key,
            ipv4_prefix,
            ipv6_prefix,
            requests,
            action,
            penalty,
            new_keys,
            challenge,
            dry_run,
            shared,
        } = self;

        let keyed_by = self.header().map_or(key.to_string(), |name| format!("header:{name}"));
        let (methods, paths) =
            requests.as_ref().map(|it| (it.methods.clone(), it.paths.clone())).unwrap_or_default();
        let mut effects = Effects {
            clauses: Vec::new(),
            is_cacheable: block.is_none() && can_cache(key, self.unit(), action),
            bucket_meaning: format!("{} by {keyed_by} /{ipv4_prefix} /{ipv6_prefix}", self.unit()),
            fleet_bytes: [
                bytes_of(&self.meter()),
                bytes_of(&Span::saturating_from(penalty.unwrap_or_default())),
                &[self.is_leaky().into(), (*dry_run).into()],
            ]
            .concat(),
            fleet_words: String::new(),
            filters: vec![
                methods,
                paths,
                source_ports.iter().flat_map(Ports::ranges).collect(),
                lengths.iter().flat_map(Lengths::ranges).collect(),
            ],
            does_more_than_limit: block.is_some(),
        };

        effects.clauses.extend(self.per_network_in_words());
        if self.is_leaky() {
            effects.fleet_words += ", spaced out";
            effects.does_more_than_limit = true;
        }
        if let Some(penalty) = penalty.map(text::duration) {
            // A cache entry lasts as long as the penalty, so it stays true.
            effects.clauses.push(format!("a key that goes over stays refused for {penalty}"));
            effects.fleet_words += &format!(", with a penalty of {penalty}");
        }
        // The kernel caches no refusal of a preferred source. Each node of a fleet may prefer others.
        effects.does_more_than_limit |= prefer.is_some();
        if let Some(limit) = new_keys {
            let rate = limit.rate.in_words("packet");
            effects.clauses.push(format!("at most {rate} may come from new keys"));
            effects.does_more_than_limit = true;
        }
        if let Some(challenge) = challenge {
            // A key that is refused gets no cookie, so a cached refusal stays true.
            effects.clauses.push(challenge_in_words(*challenge, self));
            effects.does_more_than_limit = true;
        }
        if *dry_run {
            // The packet goes on to the next rule, which a cached refusal would skip.
            effects.is_cacheable = false;
            effects.fleet_words += ", as a dry run";
        }
        if let Some(on_failure) = shared {
            let outage = match on_failure {
                OnRedisFailure::Local => "each node limits on its own",
                OnRedisFailure::Pass => "everything passes",
                OnRedisFailure::Refuse => "everything is refused",
            };
            effects.clauses.push(format!("the fleet shares the limit, and without Redis {outage}"));
        }
        effects
    }

    /// `None` if no network can reach its limit.
    fn per_network_in_words(&self) -> Option<String> {
        let families = ["IPv4", "IPv6"].into_iter().zip(PREFIX_LENGTHS).zip(self.limits_networks());
        let networks = families.filter(|(_, is_limited)| *is_limited);
        let networks =
            text::listed(networks.map(|((name, length), _)| format!("{name} /{length}")), "or");
        let times = self.per_network.filter(|_| !networks.is_empty())?.times;
        let share = if times == 1 { "no more than".to_owned() } else { format!("{times} times") };
        Some(format!("a whole {networks} gets {share} the limit of one source"))
    }
}

fn can_cache(key: &KeyBy, unit: Unit, action: &Action) -> bool {
    let key_needs_no_lookup = match key {
        KeyBy::Source | KeyBy::All => true,
        KeyBy::Destination | KeyBy::Group | KeyBy::Header => false,
    };
    let cost_is_in_the_headers = match unit {
        Unit::Packets | Unit::Connections | Unit::Bytes => true,
        Unit::Requests => false,
    };
    let needs_no_connection = match action {
        Action::Drop | Action::Reject | Action::Truncate => true,
        Action::Respond => false,
    };
    key_needs_no_lookup && cost_is_in_the_headers && needs_no_connection
}

fn challenge_in_words(challenge: Challenge, rule: &Rule) -> String {
    let which = match challenge {
        Challenge::Always => "every SYN".to_owned(),
        Challenge::Above(limit) => {
            format!("beyond {} from unproven sources, a SYN", limit.rate.in_words("SYN"))
        }
    };
    if rule.dry_run {
        return format!("{which} would be challenged, but a dry run sends no cookie");
    }
    format!("{which} is challenged with a cookie, and its connection goes without TCP timestamps")
}
