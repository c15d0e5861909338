//! The settings that are about the agent and not about packets.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use super::{
    ConfigError, keys,
    section::Section,
    values::{Parsed, choice, whole_number},
};
use crate::text::quoted;

const DEFAULT_MAX_KEYS: u32 = 262_144;
const MOST_KEYS: u64 = 64 << 20;
const DEFAULT_METRICS_PORT: u16 = 9747;

#[derive(
    Clone, Copy, Debug, Deserialize, Display, EnumString, Eq, PartialEq, Serialize, VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    Auto,
    Native,
    Generic,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Metrics {
    Off,
    /// The agent carries on without metrics if this address is taken.
    Default(SocketAddr),
    Chosen(SocketAddr),
}

#[derive(Clone, Debug, PartialEq)]
pub struct AgentSettings {
    pub interfaces: Vec<String>,
    pub mode: Mode,
    pub max_keys: u32,
    pub metrics: Metrics,
}

impl AgentSettings {
    /// The name of a key that `other` sets differently.
    pub fn first_difference(&self, other: &Self) -> Option<&'static str> {
        let Self { interfaces, mode, max_keys, metrics } = other;
        let comparisons = [
            (keys::IFACE, self.interfaces == *interfaces),
            (keys::MODE, self.mode == *mode),
            (keys::MAX_KEYS, self.max_keys == *max_keys),
            (keys::METRICS, self.metrics == *metrics),
        ];
        comparisons.into_iter().find(|(_, same)| !same).map(|(key, _)| key.name)
    }

    pub(super) fn parse(section: &Section) -> Result<Self, ConfigError> {
        let mut interfaces = section.many(keys::IFACE, |name| Ok(name.to_owned()))?;
        interfaces.sort();
        interfaces.dedup();
        let max_keys = section.one(keys::MAX_KEYS, |text| whole_number(text, 1..=MOST_KEYS))?;
        let default_metrics = Metrics::Default((Ipv4Addr::LOCALHOST, DEFAULT_METRICS_PORT).into());
        Ok(Self {
            interfaces,
            mode: section.one(keys::MODE, choice)?.unwrap_or(Mode::Auto),
            max_keys: max_keys.unwrap_or(DEFAULT_MAX_KEYS),
            metrics: section.one(keys::METRICS, metrics)?.unwrap_or(default_metrics),
        })
    }
}

fn metrics(text: &str) -> Parsed<Metrics> {
    if super::values::switch(text) == Ok(false) {
        return Ok(Metrics::Off);
    }
    let address = match text.parse() {
        Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()),
    };
    address.map(Metrics::Chosen).ok_or_else(|| {
        format!("{} is not \"off\" or an address and port such as 127.0.0.1:9747", quoted(text))
    })
}
