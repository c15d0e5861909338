//! A rule that refuses all that it matches, and the settings that would do nothing beside that.

use super::limit::Unit;
use crate::{
    error::ConfigError, settings::of_rule as settings, source::section::Section, values::choice,
};

/// What it refuses: every packet, or only those that begin a connection or a request.
pub(super) fn parse(section: &Section) -> Result<Option<Unit>, ConfigError> {
    if !section.switch(settings::BLOCK)? {
        return Ok(None);
    }
    let idle = [
        settings::RATE,
        settings::BURST,
        settings::ALGORITHM,
        settings::MAX_OPEN,
        settings::PENALTY,
        settings::NEW_KEY_RATE,
        settings::CHALLENGE,
        settings::PREFER,
        settings::CLUSTER,
    ];
    if let Some(setting) = idle.into_iter().find(|setting| section.has(setting)) {
        return Err(section.error(
            setting,
            "a rule with block refuses all that it matches, so leave one of the two out",
        ));
    }
    match section.one(settings::UNIT, choice)? {
        None | Some(Unit::Bytes) => Ok(Some(Unit::Packets)),
        unit => Ok(unit),
    }
}
