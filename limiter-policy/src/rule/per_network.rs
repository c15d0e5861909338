//! The limit that all sources in one network share.

use limiter_common::meter::Meter;

use super::{choices::KeyBy, limit::Limit};
use crate::{
    error::ConfigError,
    settings::of_rule as settings,
    source::section::Section,
    text::quoted,
    values::{self, Parsed},
};

const MOST_TIMES: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PerNetwork {
    /// How many times a source's rate and burst a network gets.
    pub times: u64,
    /// A token bucket under every algorithm. A window's state would not show which network owes least.
    pub meter: Meter,
}

impl PerNetwork {
    pub(super) fn parse(
        section: &Section,
        key: &KeyBy,
        limit: Option<Limit>,
    ) -> Result<Option<Self>, ConfigError> {
        let Some(times) = section.value(settings::PER_NETWORK, times)? else { return Ok(None) };
        match limit.filter(|_| *key == KeyBy::Source) {
            Some(limit) => Ok(limit.bucket_times(times).map(|meter| Self { times, meter })),
            None if section.has(settings::PER_NETWORK) => {
                Err(section.error(settings::PER_NETWORK, "this needs a rate, and key = \"source\""))
            }
            None => Ok(None),
        }
    }
}

fn times(text: &str) -> Parsed<Option<u64>> {
    // As a switch, 0 would be off, but it could as well mean that a network gets nothing.
    if text != "0" && values::switch(text) == Ok(false) {
        return Ok(None);
    }
    let times = values::whole_number(text, 1..=MOST_TIMES).map(Some);
    times.map_err(|_| {
        format!("{} is not \"off\" or a whole number from 1 to {MOST_TIMES}", quoted(text))
    })
}
