//! The settings that choose a rule's traffic by its headers, which constrain each other.

use super::{
    choices::Action,
    lengths::Lengths,
    limit::Unit,
    ports::Ports,
    protocols::{Protocol, Protocols},
};
use crate::{
    error::ConfigError,
    settings::{Setting, of_rule as settings},
    source::section::Section,
    values::Parsed,
};

pub(super) fn ports(section: &Section) -> Result<Ports, ConfigError> {
    let ports = section.many(settings::PORT, Ports::parse_range)?;
    if Protocols::named_in(section)?.have_ports() {
        let missing =
            || section.error(settings::PORT, "a rule needs the port to protect, such as 8080");
        return (!ports.is_empty()).then(|| Ports::new(ports)).ok_or_else(missing);
    }
    match [settings::PORT, settings::SOURCE_PORT].into_iter().find(|setting| section.has(setting)) {
        Some(setting) => Err(section.error(setting, "ICMP has no ports, so leave this out")),
        None => Ok(Ports::any()),
    }
}

/// `only_caps` if the rule has nothing but a `max_open`.
pub(super) fn protocols(
    section: &Section,
    unit: Unit,
    action: &Action,
    only_caps: bool,
) -> Result<Protocols, ConfigError> {
    let protocols =
        if only_caps { Protocols::of([Protocol::Tcp]) } else { Protocols::parse(section, unit)? };
    let cause = match action {
        Action::Truncate if !protocols.contains(Protocol::Udp) => {
            format!("only DNS over UDP can be truncated, and this rule is for {protocols}")
        }
        Action::Truncate if !unit.charges_every_packet() => {
            format!("only DNS over UDP can be truncated, and this rule counts {unit}")
        }
        Action::Reject if !protocols.have_ports() => {
            "ICMP is never answered, so it can only be dropped".into()
        }
        Action::Drop | Action::Reject | Action::Respond | Action::Truncate => return Ok(protocols),
    };
    Err(section.error(settings::ACTION, cause))
}

pub(super) fn source_ports(section: &Section) -> Result<Option<Ports>, ConfigError> {
    let ranges = ranges(section, settings::SOURCE_PORT, Ports::parse_source_range)?;
    Ok(ranges.map(Ports::new).filter(|ports| !ports.is_any()))
}

pub(super) fn lengths(
    section: &Section,
    unit: Unit,
    challenges: bool,
) -> Result<Option<Lengths>, ConfigError> {
    let lengths = ranges(section, settings::LENGTH, Lengths::parse_range)?.map(Lengths::new);
    if lengths.is_some() && (unit == Unit::Requests || challenges) {
        let cause = "a request or a challenged connection takes packets of several lengths; put this in a rule that counts packets";
        return Err(section.error(settings::LENGTH, cause));
    }
    Ok(lengths)
}

fn ranges<T>(
    section: &Section,
    setting: &Setting,
    parse: fn(&str) -> Parsed<T>,
) -> Result<Option<Vec<T>>, ConfigError> {
    if section.narrowing(setting)?.is_none() {
        return Ok(None);
    } else if section.has(settings::MAX_OPEN) {
        return Err(section.error(
            setting,
            "max_open counts all the connections of a key; put it in a rule of its own",
        ));
    }
    section.many(setting, parse).map(Some)
}
