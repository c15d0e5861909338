//! `country:DE` and `asn:64500`, which stand for the prefixes that a `geo` file gives them.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::{text::quoted, values::Parsed};

/// The two capital letters of ISO 3166.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Country([u8; 2]);

impl Country {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let letters: [u8; 2] = text.as_bytes().try_into().ok()?;
        letters
            .iter()
            .all(u8::is_ascii_alphabetic)
            .then(|| Self(letters.map(|it| it.to_ascii_uppercase())))
    }
}

impl Display for Country {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.escape_ascii().fmt(out)
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Origin {
    Country(Country),
    /// The number of an autonomous system.
    Asn(u32),
}

impl Origin {
    /// `None` if `text` does not start as one does.
    pub fn parse(text: &str) -> Option<Parsed<Self>> {
        let (kind, value) =
            text.split_once(':').map(|(kind, value)| (kind.trim(), value.trim()))?;
        let (origin, example) = if kind.eq_ignore_ascii_case("country") {
            (
                Country::parse(value).map(Self::Country),
                "the two letters of a country, as in country:DE",
            )
        } else if kind.eq_ignore_ascii_case("asn") {
            (as_number(value).map(Self::Asn), "the number of an autonomous system, as in asn:64500")
        } else {
            return None;
        };
        Some(origin.ok_or_else(|| format!("{} needs {example}", quoted(text))))
    }
}

/// `64500` or `AS64500`.
pub(crate) fn as_number(text: &str) -> Option<u32> {
    let text = text.to_ascii_uppercase();
    text.strip_prefix("AS").unwrap_or(&text).parse().ok()
}

/// As a setting takes it.
impl Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Country(country) => write!(out, "country:{country}"),
            Self::Asn(number) => write!(out, "asn:{number}"),
        }
    }
}
