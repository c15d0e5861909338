//! When a rule makes a client prove that it gets our replies.

use super::{
    limit::{Limit, Unit},
    protocols::{Protocol, Protocols},
};
use crate::settings::of_rule as settings;
use crate::{error::ConfigError, source::section::Section, values::Parsed};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Challenge {
    Always,
    /// For the SYNs from unproven sources that go past this rate.
    Above(Limit),
}

impl Challenge {
    pub(super) fn parse(section: &Section, unit: Unit) -> Result<Option<Self>, ConfigError> {
        let challenge = section.value(settings::CHALLENGE, Self::from_text)?;
        if challenge.is_some() && unit != Unit::Connections {
            return Err(section.error(settings::CHALLENGE, "this needs unit = \"connections\""));
        }
        if challenge.is_some() && !Protocols::named_in(section)?.contains(Protocol::Tcp) {
            return Err(section.error(settings::CHALLENGE, "only TCP can be challenged"));
        }
        Ok(challenge)
    }

    fn from_text(text: &str) -> Parsed<Option<Self>> {
        match &*text.to_ascii_lowercase() {
            "off" | "false" => Ok(None),
            "always" => Ok(Some(Self::Always)),
            _ => match Limit::of_packets(text) {
                Ok(limit) => Ok(Some(Self::Above(limit))),
                Err(cause) => Err(format!("use off, always, or a rate such as 1000/s; {cause}")),
            },
        }
    }
}
