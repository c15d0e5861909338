//! The protocols that a rule applies to.
//!
//! A rule has a set of them, so most code only asks whether the set [contains](Protocols::contains)
//! the one protocol that it is about. That answer stays right when a protocol is added. Code that
//! needs an answer for each protocol matches on [`Protocol`] without a wildcard, so a new protocol
//! fails to compile there until it is handled.

use std::{
    fmt::{self, Display},
    str::FromStr,
};

use serde::{Deserialize, Serialize};
use strum::{VariantArray, VariantNames};

use super::limit::Unit;
use crate::{
    error::ConfigError,
    settings::of_rule as settings,
    source::section::Section,
    text::listed,
    values::{Parsed, not_a_choice},
};

/// The value of `proto` that stands for the protocols that a rule has by default.
const BOTH: &str = "both";

/// It has no `PartialEq` on purpose: `!= Udp` would come to mean "TCP, or any later protocol".
#[derive(Clone, Copy, Debug, VariantArray, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Protocol {
    Tcp,
    Udp,
    /// With ICMPv6.
    Icmp,
}

impl Protocol {
    pub fn all() -> impl Iterator<Item = Self> {
        <Self as VariantArray>::VARIANTS.iter().copied()
    }

    /// Whether a rule without `proto` applies to it.
    fn is_default(self) -> bool {
        match self {
            Self::Tcp | Self::Udp => true,
            Self::Icmp => false,
        }
    }

    pub fn has_ports(self) -> bool {
        match self {
            Self::Tcp | Self::Udp => true,
            Self::Icmp => false,
        }
    }

    /// Whether the kernel program can count `unit` in its traffic.
    fn has(self, unit: Unit) -> bool {
        match (self, unit) {
            (Self::Tcp, Unit::Packets | Unit::Bytes | Unit::Connections | Unit::Requests) => true,
            (Self::Udp | Self::Icmp, Unit::Packets | Unit::Bytes) => true,
            // Those of QUIC.
            (Self::Udp, Unit::Connections) => true,
            (Self::Udp, Unit::Requests) | (Self::Icmp, Unit::Connections | Unit::Requests) => false,
        }
    }
}

impl Display for Protocol {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Icmp => "ICMP",
        })
    }
}

/// A set of protocols, with a bit for each. A rule's set is never empty.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(into = "String", try_from = "String")]
pub struct Protocols(u8);

/// TCP and UDP.
impl Default for Protocols {
    fn default() -> Self {
        Self::of(Protocol::all().filter(|protocol| protocol.is_default()))
    }
}

impl Protocols {
    /// The protocols that `proto` names, less those in which `unit` cannot be counted.
    pub(super) fn parse(section: &Section, unit: Unit) -> Result<Self, ConfigError> {
        let named = Self::named_in(section)?;
        let counted = Self::of(named.iter().filter(|protocol| protocol.has(unit)));
        if counted.0 == 0 {
            let able = Self::of(Protocol::all().filter(|protocol| protocol.has(unit)));
            let has = if able.single().is_some() { "has" } else { "have" };
            let cause = format!("only {able} {has} {unit}; count packets for {named}");
            return Err(section.error(settings::PROTO, cause));
        }
        Ok(counted)
    }

    /// The protocols that `proto` names, whatever the rule counts.
    pub(super) fn named_in(section: &Section) -> Result<Self, ConfigError> {
        section.value(settings::PROTO, Self::from_text)
    }

    fn from_text(text: &str) -> Parsed<Self> {
        let names = <Protocol as VariantNames>::VARIANTS;
        if text.eq_ignore_ascii_case(BOTH) {
            return Ok(Self::default());
        }
        match Protocol::all().zip(names).find(|(_, name)| text.eq_ignore_ascii_case(name)) {
            Some((protocol, _)) => Ok(Self::of([protocol])),
            None => Err(not_a_choice(text, &[names, &[BOTH]].concat())),
        }
    }

    pub(super) fn of(protocols: impl IntoIterator<Item = Protocol>) -> Self {
        Self(protocols.into_iter().fold(0, |bits, protocol| bits | 1 << protocol as u8))
    }

    pub fn contains(self, protocol: Protocol) -> bool {
        self.contains_all(Self::of([protocol]))
    }

    pub fn contains_all(self, others: Self) -> bool {
        others.0 & !self.0 == 0
    }

    pub fn have_ports(self) -> bool {
        self.iter().all(Protocol::has_ports)
    }

    /// The set's one protocol, or `None` if it has several.
    pub fn single(self) -> Option<Protocol> {
        self.iter().next().filter(|_| self.0.is_power_of_two())
    }

    pub fn iter(self) -> impl Iterator<Item = Protocol> {
        Protocol::all().filter(move |&protocol| self.contains(protocol))
    }
}

/// `TCP`, or `TCP and UDP`.
impl Display for Protocols {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&listed(self.iter(), "and"))
    }
}

/// With commas between them. It is for bans, which name only protocols that have ports.
impl FromStr for Protocols {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        let named = text
            .split(',')
            .try_fold(0, |all, name| Parsed::Ok(all | Self::from_text(name.trim())?.0))?;
        Some(Self(named)).filter(|it| it.have_ports()).ok_or_else(|| {
            "a ban covers tcp, udp, both or all; for ICMP alone, write a rule with proto = \"icmp\"".to_owned()
        })
    }
}

impl TryFrom<String> for Protocols {
    type Error = String;

    fn try_from(text: String) -> Parsed<Self> {
        text.parse()
    }
}

impl From<Protocols> for String {
    fn from(protocols: Protocols) -> Self {
        let names = protocols.iter().map(|it| <Protocol as VariantNames>::VARIANTS[it as usize]);
        Vec::from_iter(names).join(",")
    }
}
