//! One validated rule.

pub mod challenge;
pub mod choices;
pub mod effects;
mod fields;
pub mod limit;
mod max_open;
mod per_network;
pub mod ports;
pub mod prefer;
pub mod protocols;
pub mod rate;
pub mod requests;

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
    ports::Ports,
    prefer::Prefer,
    protocols::{Protocol, Protocols},
    requests::{Requests, header_name},
};
use super::{
    error::ConfigError,
    prefixes::{Addresses, Reader, holds},
    settings::Setting,
    source::section::{Item, Section},
    values::{Parsed, choice},
};

const LONGEST_NAME: usize = 64;

impl Rule {
    /// The name is empty if the section gives none.
    pub(super) fn parse(section: &Section, reader: &mut Reader) -> Result<Self, ConfigError> {
        let ports = section.many(settings::PORT, Ports::parse_range)?;
        if ports.is_empty() {
            return Err(
                section.error(settings::PORT, "a rule needs the port to protect, such as 8080")
            );
        }
        let (key, header) = section.value(settings::KEY, key_by)?;
        let max_open = max_open::parse(section, &key)?;
        let limit = Limit::parse(section)?;
        let unit = limit.map_or(Unit::Connections, |limit| limit.unit);
        let action = section.value(settings::ACTION, choice)?;
        let requests = Requests::parse(section, unit, &action, header)?;
        let new_keys = section.one(settings::NEW_KEY_RATE, Limit::of_packets)?;
        if new_keys.is_some() && key == KeyBy::All {
            return Err(section
                .error(settings::NEW_KEY_RATE, "a rule with one bucket for all has no new keys"));
        }
        let protocols = Protocols::parse(section, unit)?;
        if action == Action::Truncate && !protocols.contains(Protocol::Udp) {
            return Err(section.error(
                settings::ACTION,
                format!("only DNS over UDP can be truncated, and this rule is for {protocols}"),
            ));
        }
        let combined = Combined {
            name: section.one(settings::NAME, name)?.unwrap_or_default(),
            ports: Ports::new(ports),
            protocols,
            to: narrowing(section, settings::TO)?
                .map(|items| reader.prefixes(items))
                .transpose()?,
            from: from(section, &key, reader)?,
            except: reader.addresses(section.items(settings::EXCEPT))?,
            prefer: Prefer::parse(section, &key, limit, reader)?,
            per_network: PerNetwork::parse(section, &key, limit)?,
            key,
            limit,
            max_open,
            requests,
            action,
            new_keys,
            challenge: Challenge::parse(section, unit)?,
            shared: shared(section)?,
        };
        combined.into_rule(section)
    }

    pub fn unit(&self) -> Unit {
        self.limit.map_or(Unit::Connections, |limit| limit.unit)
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

/// The items of a setting that narrows a rule, if it is there.
fn narrowing<'a>(
    section: &'a Section,
    setting: &Setting,
) -> Result<Option<&'a [Item]>, ConfigError> {
    let items = section.items(setting);
    if section.has(setting) && items.iter().all(|item| item.parts().next().is_none()) {
        return Err(section
            .error(setting, "an empty list would match nothing; leave the key out to match all"));
    }
    Ok(section.has(setting).then_some(items))
}

fn from(
    section: &Section,
    key: &KeyBy,
    reader: &mut Reader,
) -> Result<Option<Addresses>, ConfigError> {
    let from =
        narrowing(section, settings::FROM)?.map(|items| reader.addresses(items)).transpose()?;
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
