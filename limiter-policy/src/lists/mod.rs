//! List files, in the forms in which they are published: [`lines`], a [`table`] or [`json`].

mod collector;
mod columns;
mod commands;
mod entry;
mod json;
mod lines;
mod table;
mod text;

use ipnet::IpNet;

use self::{
    collector::{Collector, Remark},
    text::{is_remark, split},
};
use super::{error::ConfigError, origin::Origin};

pub use self::{
    collector::{MOST_PREFIXES, over_the_limit},
    entry::parse_prefix,
};

pub struct List {
    pub prefixes: Vec<IpNet>,
    /// Its lines such as `country:DE`, which the caller has yet to turn into prefixes.
    pub origins: Vec<Origin>,
    pub warnings: Vec<String>,
}

/// `name` is safe to print, and there is `room` for so many prefixes.
pub fn parse(
    text: &str,
    name: &str,
    field: Option<&str>,
    room: usize,
) -> Result<List, ConfigError> {
    let mut list = Collector::with_room(room);
    let first = split(text).find(|(_, line)| !is_remark(line));
    let read = match (first, field) {
        (None, _) => Ok(()),
        (Some((at, line)), _) if json::starts(line) => json::read(text, at, field, &mut list),
        (_, Some(field)) => table::read(text, field, &mut list),
        (_, None) => lines::read(text, &mut list),
    };
    let place = |at| format!("{name}:{}", split(text).take_while(|line| line.0 <= at).count());
    read.map_err(|Remark { at, words }| ConfigError::at(place(at), words))?;
    let warnings = list.doubts.into_iter().map(|(_, Remark { at, words }, more)| match more {
        0 => format!("{}: {words}", place(at)),
        _ => format!("{}: {words} ({more} more like it)", place(at)),
    });
    Ok(List { prefixes: list.prefixes, origins: list.origins, warnings: warnings.collect() })
}
