//! One validated rule.

pub mod challenge;
pub mod choices;
pub mod limit;
mod max_open;
pub mod ports;
pub mod protocols;
pub mod rate;
pub mod requests;

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use ipnet::IpNet;
use limiter_common::{
    http::{MAX_HEADERS, MAX_PATTERNS},
    meter::Meter,
};

use self::{
    challenge::Challenge,
    choices::{Action, KeyBy, OnRedisFailure},
    limit::{Algorithm, Limit, Unit},
    ports::Ports,
    protocols::{Protocol, Protocols},
    requests::{Requests, header_name},
};
use super::{
    error::ConfigError,
    keys::{self, Key},
    prefixes::{Addresses, Reader, holds},
    source::section::{Item, Section},
    values::{self, Parsed, choice},
};

const LONGEST_NAME: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: String,
    pub ports: Ports,
    pub protocols: Protocols,
    /// `None` is every address.
    pub to: Option<Vec<IpNet>>,
    pub from: Option<Addresses>,
    pub except: Addresses,
    pub key: KeyBy,
    pub ipv4_prefix: u8,
    pub ipv6_prefix: u8,
    /// It has one of these two, or both.
    pub limit: Option<Limit>,
    pub max_open: Option<u32>,
    /// For a rule that counts requests.
    pub requests: Option<Requests>,
    pub action: Action,
    pub penalty: Option<Duration>,
    pub new_keys: Option<Limit>,
    pub challenge: Option<Challenge>,
    pub dry_run: bool,
    /// What the rule does while Redis is out of reach, if the fleet shares its buckets.
    pub shared: Option<OnRedisFailure>,
}

impl Rule {
    /// The name is empty if the section gives none.
    pub(super) fn parse(section: &Section, reader: &mut Reader) -> Result<Self, ConfigError> {
        let ports = section.many(keys::PORT, Ports::parse_range)?;
        if ports.is_empty() {
            return Err(section.error(keys::PORT, "a rule needs the port to protect, such as 8080"));
        }
        let (key, header) = section.one(keys::KEY, key_by)?.unwrap_or((KeyBy::Source, None));
        let max_open = max_open::parse(section, &key)?;
        let limit = Limit::parse(section)?;
        let unit = limit.map_or(Unit::Connections, |limit| limit.unit);
        let action = section.one(keys::ACTION, choice)?.unwrap_or(Action::Drop);
        let requests = Requests::parse(section, unit, &action, header)?;
        let new_keys = section.one(keys::NEW_KEY_RATE, Limit::of_packets)?;
        if new_keys.is_some() && key == KeyBy::All {
            return Err(
                section.error(keys::NEW_KEY_RATE, "a rule with one bucket for all has no new keys")
            );
        }
        let protocols = Protocols::parse(section, unit)?;
        if action == Action::Truncate && !protocols.contains(Protocol::Udp) {
            return Err(section.error(
                keys::ACTION,
                format!("only DNS over UDP can be truncated, and this rule is for {protocols}"),
            ));
        }
        let prefix = |key, most| section.one(key, |text| prefix_length(text, most));
        Ok(Self {
            name: section.one(keys::NAME, name)?.unwrap_or_default(),
            ports: Ports::new(ports),
            protocols,
            to: narrowing(section, keys::TO)?.map(|items| reader.prefixes(items)).transpose()?,
            from: from(section, &key, reader)?,
            except: reader.addresses(section.items(keys::EXCEPT))?,
            key,
            ipv4_prefix: prefix(keys::IPV4_PREFIX, 32)?.unwrap_or(32),
            ipv6_prefix: prefix(keys::IPV6_PREFIX, 128)?.unwrap_or(64),
            limit,
            max_open,
            requests,
            action,
            penalty: section.one(keys::PENALTY, values::duration)?,
            new_keys,
            challenge: Challenge::parse(section, unit)?,
            dry_run: section.switch(keys::DRY_RUN)?,
            shared: shared(section)?,
        })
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
    let on_failure = section.one(keys::ON_REDIS_FAILURE, choice)?;
    if on_failure.is_some() && !section.has(keys::CLUSTER) {
        return Err(section.error(keys::ON_REDIS_FAILURE, "only a cluster rule uses Redis"));
    }
    Ok(section.switch(keys::CLUSTER)?.then(|| on_failure.unwrap_or(OnRedisFailure::Local)))
}

/// The items of a key that narrows a rule, if it is there.
fn narrowing<'a>(section: &'a Section, key: &Key) -> Result<Option<&'a [Item]>, ConfigError> {
    let items = section.items(key);
    if section.has(key) && items.iter().all(|item| item.parts().next().is_none()) {
        return Err(
            section.error(key, "an empty list would match nothing; leave the key out to match all")
        );
    }
    Ok(section.has(key).then_some(items))
}

fn from(
    section: &Section,
    key: &KeyBy,
    reader: &mut Reader,
) -> Result<Option<Addresses>, ConfigError> {
    let from = narrowing(section, keys::FROM)?.map(|items| reader.addresses(items)).transpose()?;
    if *key != KeyBy::Group {
        return Ok(from);
    }
    let every_group =
        || Addresses { prefixes: Vec::new(), groups: (0..reader.groups.len()).collect() };
    match from.unwrap_or_else(every_group) {
        from if from.prefixes.is_empty() && !from.groups.is_empty() => Ok(Some(from)),
        _ => Err(section.error(
            keys::KEY,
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

fn prefix_length(text: &str, most: u64) -> Parsed<u8> {
    values::whole_number(text.trim_start_matches('/'), 0..=most)
}
