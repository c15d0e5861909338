//! The settings that are about the agent and not about packets.

use std::{
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
};

use strum::{Display, EnumString, VariantNames};

use super::{
    error::ConfigError,
    redis_url::RedisUrl,
    rule::rate::Amount,
    settings::of_agent as settings,
    source::section::Section,
    values::{Parsed, choice, whole_number},
};
use crate::text::quoted;

const DEFAULT_METRICS_PORT: u16 = 9747;
pub const DEFAULT_CONTROL: &str = "/run/limiter/control.sock";
pub const DEFAULT_EVENTS: u64 = 32 << 20;
const LEAST_EVENTS: u64 = 64_000;
pub const DEFAULT_STATE_DIR: &str = "/var/lib/limiter";
const DEFAULT_REDIS_PREFIX: &str = "limiter";

#[derive(Clone, Copy, Debug, Display, EnumString, Eq, PartialEq, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    Auto,
    Native,
    Generic,
    Tc,
}

impl Mode {
    /// The modes to try, in order.
    pub fn candidates(&self) -> &[Self] {
        if *self == Self::Auto {
            // Generic mode turns off GRO for all of the interface's traffic.
            &[Self::Native, Self::Tc, Self::Generic]
        } else {
            std::slice::from_ref(self)
        }
    }
}

/// The size of the table of buckets.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum MaxKeys {
    /// It grows when it would otherwise forget keys that still owe something.
    Auto,
    Fixed(u32),
}

impl MaxKeys {
    pub const MOST: u32 = 64 << 20;

    pub fn at_start(self) -> u32 {
        match self {
            Self::Auto => 262_144,
            Self::Fixed(keys) => keys,
        }
    }

    fn parse(text: &str) -> Parsed<Self> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        whole_number(text, 1..=Self::MOST.into())
            .map(Self::Fixed)
            .map_err(|cause| format!("{cause}, or \"auto\""))
    }
}

/// An address or a path that only one agent can use, such as the control socket. It records whether
/// the user chose it, because the agent starts without a default that is in use.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Place<T> {
    pub at: T,
    pub is_default: bool,
}

impl<T> Place<T> {
    fn new(chosen: Option<T>, default: impl Into<T>) -> Self {
        Self { is_default: chosen.is_none(), at: chosen.unwrap_or_else(|| default.into()) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct AgentSettings {
    /// Names and patterns.
    pub interfaces: Vec<String>,
    pub wait_for_iface: bool,
    pub mode: Mode,
    pub max_keys: MaxKeys,
    /// `None` is off.
    pub metrics: Option<Place<SocketAddr>>,
    pub control: Place<PathBuf>,
    pub state_dir: Place<PathBuf>,
    /// In bytes. `None` is off.
    pub events: Option<u64>,
    pub pin: Option<PathBuf>,
    pub redis: Option<RedisUrl>,
    pub redis_prefix: String,
}

impl AgentSettings {
    /// The name of a setting that `other` sets differently, and that no reload can change.
    pub fn first_difference(&self, other: &Self) -> Option<&'static str> {
        let Self {
            interfaces: _,
            wait_for_iface: _,
            mode,
            max_keys,
            metrics,
            control,
            state_dir,
            events,
            pin,
            redis,
            redis_prefix,
        } = other;
        let comparisons = [
            (settings::MODE, self.mode == *mode),
            (settings::MAX_KEYS, self.max_keys == *max_keys),
            (settings::METRICS, self.metrics == *metrics),
            (settings::CONTROL, self.control == *control),
            (settings::STATE_DIR, self.state_dir == *state_dir),
            (settings::EVENTS, self.events == *events),
            (settings::PIN, self.pin == *pin),
            (settings::REDIS, self.redis == *redis),
            (settings::REDIS_PREFIX, self.redis_prefix == *redis_prefix),
        ];
        comparisons.into_iter().find(|(_, same)| !same).map(|(setting, _)| setting.name)
    }

    pub(super) fn parse(section: &Section) -> Result<Self, ConfigError> {
        let mut interfaces = section.many(settings::IFACE, |name| Ok(name.to_owned()))?;
        interfaces.sort();
        interfaces.dedup();
        let metrics = match section.one(settings::METRICS, metrics)? {
            Some(None) => None,
            chosen => {
                Some(Place::new(chosen.flatten(), (Ipv4Addr::LOCALHOST, DEFAULT_METRICS_PORT)))
            }
        };
        Ok(Self {
            interfaces,
            wait_for_iface: section.switch(settings::WAIT_FOR_IFACE)?,
            mode: section.one(settings::MODE, choice)?.unwrap_or(Mode::Auto),
            max_keys: section.one(settings::MAX_KEYS, MaxKeys::parse)?.unwrap_or(MaxKeys::Auto),
            metrics,
            control: Place::new(section.path(settings::CONTROL)?, DEFAULT_CONTROL),
            state_dir: Place::new(section.path(settings::STATE_DIR)?, DEFAULT_STATE_DIR),
            events: section.one(settings::EVENTS, events)?.unwrap_or(Some(DEFAULT_EVENTS)),
            pin: section.path(settings::PIN)?,
            redis: section.one(settings::REDIS, RedisUrl::parse)?,
            redis_prefix: section
                .one(settings::REDIS_PREFIX, redis_prefix)?
                .unwrap_or_else(|| DEFAULT_REDIS_PREFIX.to_owned()),
        })
    }
}

fn metrics(text: &str) -> Parsed<Option<SocketAddr>> {
    if super::values::switch(text) == Ok(false) {
        return Ok(None);
    }
    let address = match text.parse() {
        Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()),
    };
    address.map(Some).ok_or_else(|| {
        format!("{} is not \"off\" or an address and port such as 127.0.0.1:9747", quoted(text))
    })
}

fn events(text: &str) -> Parsed<Option<u64>> {
    if let Ok(is_on) = super::values::switch(text) {
        return Ok(is_on.then_some(DEFAULT_EVENTS));
    }
    let size = Amount::parse(text).map_err(|cause| {
        format!("{} is not \"off\" or a size such as 32MiB: {cause}", quoted(text))
    })?;
    let bytes = Some(size.rounded_up()).filter(|&bytes| bytes >= LEAST_EVENTS);
    bytes
        .map(Some)
        .ok_or_else(|| format!("{} is too little; give at least 64kB, or \"off\"", quoted(text)))
}

/// Redis Cluster places a key by what it has in braces, which is for the agent to choose.
fn redis_prefix(text: &str) -> Parsed<String> {
    if text.contains(['{', '}']) {
        return Err("a prefix cannot have braces".to_owned());
    }
    super::rule::name(text)
}
