//! A cap on open connections, and the settings that it cannot stand beside.

use crate::settings::of_rule as settings;
use limiter_common::open::MOST_OPEN;

use super::{
    choices::KeyBy,
    limit::Unit,
    protocols::{Protocol, Protocols},
};
use crate::{
    error::ConfigError,
    source::section::Section,
    values::{choice, whole_number},
};

/// This runs before the other settings are read. Their errors would suggest a fix that `max_open`
/// then refuses.
pub(super) fn parse(section: &Section, key: &KeyBy) -> Result<Option<u32>, ConfigError> {
    let max_open =
        section.one(settings::MAX_OPEN, |text| whole_number(text, 1..=MOST_OPEN.into()))?;
    let cause = if max_open.is_none() {
        return Ok(None);
    } else if section.switch(settings::CLUSTER)? {
        "only this node can see its sockets, so the cap cannot be shared through Redis; put it in a \
         rule without cluster"
    } else if *key == KeyBy::Header {
        "a connection is counted from its SYN, which has no HTTP header; put the cap in a rule that \
         keys by source"
    } else if section.one(settings::UNIT, choice)? == Some(Unit::Requests) {
        "a rule that counts requests never sees a SYN; put the cap in a rule of its own"
    } else if let named = Protocols::named_in(section)?
        && !named.contains(Protocol::Tcp)
    {
        &format!("only the connections of TCP can be capped, and this rule is for {named}")
    } else if section.has(settings::PENALTY)
        && section.has(settings::RATE)
        && section.one(settings::UNIT, choice)? != Some(Unit::Connections)
    {
        "the penalty for going over the cap would cut the open connections too; add unit = \
         \"connections\", or put the cap in a rule of its own"
    } else {
        return Ok(max_open);
    };
    Err(section.error(settings::MAX_OPEN, cause))
}
