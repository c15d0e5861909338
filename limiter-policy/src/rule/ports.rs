//! Sets of ports.

use std::{
    fmt::{self, Display},
    fs,
    ops::RangeInclusive,
    str::FromStr,
    sync::LazyLock,
};

use serde::{Deserialize, Serialize};

use crate::{
    text::{listed, quoted},
    values::Parsed,
};

const EVERY_PORT: RangeInclusive<u16> = 0..=u16::MAX;

const SERVICES: &str = "/etc/services";

/// The port of a service's name or alias. Each line of the file is `name port/protocol alias… # comment`.
fn service(name: &str) -> Option<u16> {
    static TEXT: LazyLock<String> =
        LazyLock::new(|| fs::read_to_string(SERVICES).unwrap_or_default());
    TEXT.lines().filter(|_| name.contains(char::is_alphabetic)).find_map(|line| {
        let mut words = line.split('#').next()?.split_whitespace();
        let (first, (port, protocol)) = (words.next()?, words.next()?.split_once('/')?);
        let is_named = words.chain([first]).any(|word| word.eq_ignore_ascii_case(name));
        port.parse().ok().filter(|_| is_named && ["tcp", "udp"].contains(&protocol))
    })
}

/// Sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(into = "String", try_from = "String")]
pub struct Ports(Vec<RangeInclusive<u16>>);

impl Ports {
    /// `8080`, `https`, `8000-8099`, `8000:8099` or `any`. A range may start at 0, as in `0:65535`.
    pub fn parse_range(text: &str) -> Parsed<RangeInclusive<u16>> {
        if text.eq_ignore_ascii_case("any") {
            return Ok(EVERY_PORT);
        }
        let port = |text: &str| text.trim().parse().ok().or_else(|| service(text.trim()));
        // A service's name may have a hyphen, as `ftp-data` has.
        let ends = text.split_once(':').or(text.split_once('-')).filter(|_| port(text).is_none());
        let (first, last) = ends.unwrap_or((text, text));
        match (port(first), port(last).filter(|&port| port != 0 || ends.is_some())) {
            (Some(first), Some(last)) if first <= last => Ok(first..=last),
            (Some(first), Some(last)) => {
                Err(format!("the range is backwards; write {last}-{first}"))
            }
            _ => Err(format!(
                "{} is not a port from 1 to 65535, a name in {SERVICES}, a range such as 8000-8099, or \"any\"",
                quoted(text)
            )),
        }
    }

    /// As [`Ports::parse_range`], and `0` too, from which only forged packets come.
    pub(super) fn parse_source_range(text: &str) -> Parsed<RangeInclusive<u16>> {
        if text == "0" { Ok(0..=0) } else { Self::parse_range(text) }
    }

    pub fn any() -> Self {
        Self(vec![EVERY_PORT])
    }

    pub fn new(mut ranges: Vec<RangeInclusive<u16>>) -> Self {
        ranges.sort_by_key(|range| *range.start());
        ranges.dedup_by(|next, kept| {
            let joins = *next.start() <= kept.end().saturating_add(1);
            if joins {
                *kept = *kept.start()..=*next.end().max(kept.end());
            }
            joins
        });
        Self(ranges)
    }

    pub fn with(self, other: Self) -> Self {
        Self::new([self.0, other.0].concat())
    }

    /// `None` if that leaves none.
    pub fn without(&self, other: &Self) -> Option<Self> {
        let mut left = self.0.clone();
        for gone in &other.0 {
            let sides = |range: RangeInclusive<u16>| {
                let below =
                    gone.start().checked_sub(1).map(|last| *range.start()..=last.min(*range.end()));
                let above =
                    gone.end().checked_add(1).map(|first| first.max(*range.start())..=*range.end());
                below.into_iter().chain(above).filter(|side| !side.is_empty())
            };
            left = left.into_iter().flat_map(sides).collect();
        }
        (!left.is_empty()).then_some(Self(left))
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|range| match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        })
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let meet = |a: &RangeInclusive<u16>, b: &RangeInclusive<u16>| {
            a.start() <= b.end() && b.start() <= a.end()
        };
        self.0.iter().any(|own| other.0.iter().any(|theirs| meet(own, theirs)))
    }

    pub fn contains(&self, port: u16) -> bool {
        self.0.iter().any(|range| range.contains(&port))
    }

    pub fn is_any(&self) -> bool {
        self.0 == [EVERY_PORT]
    }

    pub fn iter(&self) -> impl Iterator<Item = u16> {
        self.0.iter().cloned().flatten()
    }
}

impl Display for Ports {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.is_any() {
            return formatter.write_str("any port");
        }
        let noun = if self.iter().nth(1).is_some() { "ports" } else { "port" };
        write!(formatter, "{noun} {}", listed(self.ranges(), "and"))
    }
}

/// With commas between them.
impl FromStr for Ports {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        text.split(',')
            .map(|part| Self::parse_range(part.trim()))
            .collect::<Parsed<_>>()
            .map(Self::new)
    }
}

impl TryFrom<String> for Ports {
    type Error = String;

    fn try_from(text: String) -> Parsed<Self> {
        text.parse()
    }
}

impl From<Ports> for String {
    fn from(ports: Ports) -> Self {
        // A lone 0 would not be read back.
        let ranges = ports.ranges().map(|range| if range == "0" { "0-0".into() } else { range });
        if ports.is_any() { "any".into() } else { Vec::from_iter(ranges).join(",") }
    }
}
