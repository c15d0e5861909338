//! The lengths of IP packets that a rule matches.

use std::{
    fmt::{self, Display},
    ops::RangeInclusive,
};

use super::ports::Ports;
use crate::{
    text::{listed, quoted},
    values::{Parsed, whole_number},
};

/// In bytes, with the IP header. They are numbers of 16 bits, as ports are.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Lengths(Ports);

impl Lengths {
    /// `1500`, `1300-65535` or `1300:65535`. An end that is left out is the least or the most.
    pub(super) fn parse_range(text: &str) -> Parsed<RangeInclusive<u16>> {
        let (first, last) = text.split_once(['-', '–', ':']).unwrap_or((text, text));
        let end = |end: &str, open| match end.trim() {
            "" if !(first.is_empty() && last.is_empty()) => Ok(open),
            end => whole_number(end, 0..=u16::MAX.into()),
        };
        match (end(first, 0), end(last, u16::MAX)) {
            (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
            (Ok(first), Ok(last)) => Err(format!("the range is backwards; write {last}-{first}")),
            _ => Err(format!(
                "{} is not a number of bytes up to 65535, or a range such as 1300-65535",
                quoted(text)
            )),
        }
    }

    pub(super) fn new(ranges: Vec<RangeInclusive<u16>>) -> Self {
        Self(Ports::new(ranges))
    }

    pub fn iter(&self) -> impl Iterator<Item = u16> {
        self.0.iter()
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = String> {
        self.0.ranges()
    }
}

impl Display for Lengths {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} bytes", listed(self.ranges(), "or"))
    }
}
