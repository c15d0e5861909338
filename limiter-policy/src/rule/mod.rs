//! One validated rule.

mod block;
pub mod challenge;
pub mod choices;
pub mod effects;
mod fields;
pub mod lengths;
pub mod limit;
mod max_open;
mod per_network;
pub mod ports;
pub mod prefer;
pub mod protocols;
pub mod rate;
pub mod requests;
mod traffic;

use crate::settings::of_rule as settings;
use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use limiter_common::{
    http::{MAX_HEADERS, MAX_PATTERNS},
    meter::Meter,
    networks::PREFIX_LENGTHS,
};

pub use self::fields::Rule;
use self::{
    challenge::Challenge,
    choices::{Action, KeyBy, OnRedisFailure},
    fields::Combined,
    limit::{Algorithm, Limit, Unit},
    per_network::PerNetwork,
    prefer::Prefer,
    protocols::Protocol,
    requests::{Requests, header_name},
};
use super::{
    error::ConfigError,
    prefixes::{Addresses, Reader, holds},
    source::section::Section,
    values::{Parsed, choice},
};

const LONGEST_NAME: usize = 64;

impl Rule {
    /// The name is empty if the section gives none.
    pub(super) fn parse(section: &Section, reader: &mut Reader) -> Result<Self, ConfigError> {
        let ports = traffic::ports(section)?;
        let (key, header) = section.value(settings::KEY, key_by)?;
        let block = block::parse(section)?;
        let max_open = max_open::parse(section, &key)?;
        let limit = if block.is_some() { None } else { Limit::parse(section)? };
        let counted = limit.map(|limit| limit.unit).or(block);
        let unit = counted.unwrap_or(Unit::Connections);
        let action = section.value(settings::ACTION, choice)?;
        let requests = Requests::parse(section, unit, &action, header)?;
        let new_keys = section.one(settings::NEW_KEY_RATE, Limit::of_packets)?;
        if new_keys.is_some() && key == KeyBy::All {
            return Err(section
                .error(settings::NEW_KEY_RATE, "a rule with one bucket for all has no new keys"));
        }
        let challenge = Challenge::parse(section, unit)?;
        let combined = Combined {
            name: section.one(settings::NAME, name)?.unwrap_or_default(),
            ports,
            protocols: traffic::protocols(section, unit, &action, counted.is_none())?,
            source_ports: traffic::source_ports(section)?,
            lengths: traffic::lengths(section, unit, challenge.is_some())?,
            to: section.narrowing(settings::TO)?.map(|items| reader.prefixes(items)).transpose()?,
            from: from(section, &key, reader)?,
            except: reader.addresses(section.items(settings::EXCEPT))?,
            prefer: Prefer::parse(section, &key, limit, reader)?,
            per_network: PerNetwork::parse(section, &key, limit)?,
            key,
            block,
            limit,
            max_open,
            requests,
            action,
            new_keys,
            challenge,
            shared: shared(section)?,
        };
        combined.into_rule(section)
    }

    pub fn unit(&self) -> Unit {
        self.limit.map(|limit| limit.unit).or(self.block).unwrap_or(Unit::Connections)
    }

    pub fn counts_quic(&self) -> bool {
        self.unit() == Unit::Connections && self.protocols.contains(Protocol::Udp)
    }

    /// Whether it matches only some of a source's packets to its ports.
    pub fn picks_packets(&self) -> bool {
        self.source_ports.is_some() || self.lengths.is_some()
    }

    /// Whether it charges each fragment by itself. Otherwise the first decides for its whole datagram.
    pub fn charges_fragments(&self) -> bool {
        // Only the last fragment of a ping tells how long that is.
        let needs_last = self.protocols.contains(Protocol::Icmp) && self.lengths.is_some();
        needs_last
            || (self.ports.is_any()
                && self.unit().charges_every_packet()
                && !self.picks_packets()
                && self.block.is_none())
    }

    /// With no rate, it is one that never refuses.
    pub fn meter(&self) -> Meter {
        const MOST: u64 = 1_000_000_000;
        let widest =
            || Meter::bucket(MOST, Duration::from_secs(1), MOST).expect("it fills in a second");
        self.limit.map_or_else(widest, |limit| limit.meter)
    }

    pub fn is_leaky(&self) -> bool {
        self.limit.is_some_and(|limit| limit.algorithm == Algorithm::LeakyBucket)
    }

    /// Whether it makes packets wait.
    pub fn holds(&self) -> bool {
        self.is_leaky() && !self.dry_run
    }

    /// Whether it sends replies.
    pub fn answers(&self) -> bool {
        (self.action != Action::Drop && !self.dry_run) || self.challenges()
    }

    /// A dry run challenges nobody.
    pub fn challenges(&self) -> bool {
        self.challenge.is_some() && !self.dry_run
    }

    /// Whether a repeated SYN could earn it a penalty, were that not known for a repeat.
    pub fn spares_repeats(&self) -> bool {
        self.unit() == Unit::Connections && self.penalty.is_some()
    }

    /// `None` unless it prefers regulars.
    pub fn regular_after(&self) -> Option<Duration> {
        self.prefer.as_ref()?.regular_after
    }

    /// For IPv4 and for IPv6: whether a network has so many keys that together they could go over `per_network`.
    pub fn limits_networks(&self) -> [bool; 2] {
        let [v4, v6] = PREFIX_LENGTHS;
        [(self.ipv4_prefix, v4), (self.ipv6_prefix, v6)].map(|(key, network)| {
            let keys = 1u128 << key.saturating_sub(network);
            self.per_network.is_some_and(|it| keys > it.times.into())
        })
    }

    /// The name of the header that it keys by.
    pub fn header(&self) -> Option<&str> {
        self.requests.as_ref()?.header.as_deref()
    }

    pub fn covers_destination(&self, destination: IpAddr) -> bool {
        self.to.as_ref().is_none_or(|to| holds(to, destination))
    }

    /// The length of the prefix that is the key for `address`'s family.
    pub fn key_length(&self, address: IpAddr) -> u8 {
        if address.is_ipv4() { self.ipv4_prefix } else { self.ipv6_prefix }
    }
}

fn key_by(text: &str) -> Parsed<(KeyBy, Option<String>)> {
    match text.split_once(':') {
        Some((kind, name)) if kind.trim().eq_ignore_ascii_case("header") => {
            Ok((KeyBy::Header, Some(header_name(name.trim())?)))
        }
        _ => Ok((choice(text)?, None)),
    }
}

fn shared(section: &Section) -> Result<Option<OnRedisFailure>, ConfigError> {
    let on_failure = section.value(settings::ON_REDIS_FAILURE, choice)?;
    if section.has(settings::ON_REDIS_FAILURE) && !section.has(settings::CLUSTER) {
        return Err(section.error(settings::ON_REDIS_FAILURE, "only a cluster rule uses Redis"));
    }
    Ok(section.switch(settings::CLUSTER)?.then_some(on_failure))
}

fn from(
    section: &Section,
    key: &KeyBy,
    reader: &mut Reader,
) -> Result<Option<Addresses>, ConfigError> {
    let from =
        section.narrowing(settings::FROM)?.map(|items| reader.addresses(items)).transpose()?;
    if *key != KeyBy::Group {
        return Ok(from);
    }
    let every_group =
        || Addresses { prefixes: Vec::new(), groups: (0..reader.groups.len()).collect() };
    match from.unwrap_or_else(every_group) {
        from if from.prefixes.is_empty() && !from.groups.is_empty() => Ok(Some(from)),
        _ => Err(section.error(
            settings::KEY,
            "a bucket for each group needs [groups], and only their names in from",
        )),
    }
}

/// What is wrong, if the kernel has no room for all that `rules` name.
pub(super) fn excess(rules: &[Rule]) -> Option<String> {
    let requests = || rules.iter().filter_map(|rule| rule.requests.as_ref());
    if requests().map(|it| it.methods.len() + it.paths.len()).sum::<usize>() > MAX_PATTERNS {
        Some(format!("that is over the limit of {MAX_PATTERNS} methods and paths"))
    } else if rules.iter().filter_map(Rule::header).collect::<BTreeSet<_>>().len() > MAX_HEADERS {
        Some(format!("that is over the limit of {MAX_HEADERS} different headers"))
    } else {
        None
    }
}

pub(super) fn name(text: &str) -> Parsed<String> {
    let fits = (1..=LONGEST_NAME).contains(&text.chars().count());
    fits.then(|| text.to_owned()).ok_or(format!("a name has from 1 to {LONGEST_NAME} characters"))
}
