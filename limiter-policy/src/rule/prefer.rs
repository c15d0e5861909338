//! Who is served first from a bucket that many sources share.

use std::time::Duration;

use super::{
    choices::KeyBy,
    limit::{Algorithm, Limit},
};
use crate::{
    error::ConfigError,
    prefixes::{Addresses, Reader},
    settings::of_rule as settings,
    source::section::{Item, Section},
    values,
};

const REGULARS: &str = "regulars";

#[derive(Clone, Debug, PartialEq)]
pub struct Prefer {
    pub sources: Addresses,
    /// `None` unless regulars are preferred.
    pub regular_after: Option<Duration>,
}

impl Prefer {
    pub(super) fn parse(
        section: &Section,
        key: &KeyBy,
        limit: Option<Limit>,
        reader: &mut Reader,
    ) -> Result<Option<Self>, ConfigError> {
        let (mut others, mut has_regulars) = (Vec::new(), false);
        for item in section.items(settings::PREFER) {
            if item.text.trim().starts_with('@') {
                others.push(item.clone());
                continue;
            }
            let (regulars, rest): (Vec<_>, Vec<_>) =
                item.parts().partition(|it| it.eq_ignore_ascii_case(REGULARS));
            has_regulars |= !regulars.is_empty();
            others
                .extend((!rest.is_empty()).then(|| Item { text: rest.join(","), ..item.clone() }));
        }
        let (sources, after) =
            (reader.addresses(&others)?, section.value(settings::REGULAR_AFTER, values::duration)?);
        if section.has(settings::REGULAR_AFTER) && !has_regulars {
            return Err(section.error(settings::REGULAR_AFTER, "this needs prefer = \"regulars\""));
        } else if !has_regulars && others.is_empty() {
            return Ok(None);
        }
        let has_group = reader.groups.iter().any(|group| group.name.eq_ignore_ascii_case(REGULARS));
        let obstacle = match (key, limit) {
            _ if has_regulars && has_group => {
                "\"regulars\" means the sources that the agent learns, so give the group another name"
            }
            (KeyBy::Source | KeyBy::Header, _) => {
                "this needs a bucket that sources share: key = \"all\", \"destination\" or \"group\""
            }
            (_, None) => "this needs a rate",
            (_, Some(limit)) if limit.algorithm == Algorithm::FixedWindow => {
                "a fixed window has no burst to keep half of; use a token bucket"
            }
            (_, Some(limit)) if limit.meter.capacity() < 2 => {
                "half of the bucket is kept for the preferred, so this needs a burst of at least 2"
            }
            _ if section.has(settings::PENALTY) => {
                "a penalty on a shared bucket would refuse the preferred too; put it on a rule by source"
            }
            (KeyBy::All | KeyBy::Destination | KeyBy::Group, Some(_)) => {
                return Ok(Some(Self { sources, regular_after: has_regulars.then_some(after) }));
            }
        };
        Err(section.error(settings::PREFER, obstacle))
    }
}
