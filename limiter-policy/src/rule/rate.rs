//! Amounts and rates, kept as exact fractions.

use std::{
    fmt::{self, Display},
    time::Duration,
};

use crate::{
    text::{self, quoted},
    values::{self, Parsed},
};

/// A count or a size: `10`, `0.5`, `20MB`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Amount {
    numerator: u64,
    denominator: u32,
    /// It was written with a unit of size, and is in bytes.
    pub is_size: bool,
}

impl Amount {
    const MOST_DECIMALS: usize = 8;

    pub fn parse(text: &str) -> Parsed<Self> {
        let end =
            text.find(|c: char| !c.is_ascii_digit() && !"._".contains(c)).unwrap_or(text.len());
        let (number, unit) = (text[..end].replace('_', ""), text[end..].trim());
        if unit.starts_with(',') {
            return Err("write numbers without commas, as 1000 or 0.5".into());
        }
        let (whole, decimals) = number.split_once('.').unwrap_or((&number, ""));
        let decimals = decimals.trim_end_matches('0');
        if decimals.len() > Self::MOST_DECIMALS {
            return Err("it has too many decimals; use a longer period, as in 1/3s".into());
        }
        let digits =
            format!("0{whole}{decimals}").parse::<u128>().ok().filter(|&digits| digits > 0);
        let digits = digits.ok_or("it must start with a number above zero")?;
        let bits = bits_in(unit)?;
        let numerator = digits.saturating_mul(bits.unwrap_or(8));
        let denominator = 8 * 10u128.pow(decimals.len() as u32);
        let common = greatest_common_divisor(numerator, denominator);
        Ok(Self {
            numerator: (numerator / common).try_into().map_err(|_| "the number is too large")?,
            denominator: (denominator / common) as u32,
            is_size: bits.is_some(),
        })
    }

    pub fn whole(self) -> Option<u64> {
        (self.denominator == 1).then_some(self.numerator)
    }

    pub fn rounded_up(self) -> u64 {
        self.numerator.div_ceil(self.denominator.into())
    }

    fn value(self) -> f64 {
        self.numerator as f64 / f64::from(self.denominator)
    }
}

fn greatest_common_divisor(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// The bits in one of a unit of size; `None` for a plain count.
fn bits_in(unit: &str) -> Parsed<Option<u128>> {
    let lower = unit.to_lowercase();
    if matches!(lower.as_str(), "" | "r" | "packet" | "packets") {
        return Ok(None);
    }
    let power = lower.chars().next().and_then(|prefix| "kmgt".find(prefix)).map_or(0, |at| at + 1);
    let (base, bits): (u128, u128) = match &lower[power.min(1)..] {
        "ib" => (1024, 8),
        // As nftables spells them, and as it means them.
        "byte" | "bytes" => (1024, 8),
        "bit" | "bits" => (1000, 1),
        "b" if unit.ends_with('B') => (1000, 8),
        "b" => return Err(format!("{} could be bits or bytes; write Mbit or MB", quoted(unit))),
        _ => return Err(format!("{} is not a unit such as kB, MB, MiB or Mbit", quoted(unit))),
    };
    Ok(Some(base.pow(power as u32) * bits))
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Rate {
    pub amount: Amount,
    pub period: Duration,
}

impl Rate {
    pub fn parse(text: &str) -> Parsed<Self> {
        Self::parse_parts(text).map_err(|cause| {
            format!(
                "{} is not a rate: {cause}. Rates look like 10, 600/min or 20MB/s",
                quoted(text)
            )
        })
    }

    fn parse_parts(text: &str) -> Parsed<Self> {
        let text = text.strip_suffix("bps").map_or(text.to_owned(), |start| format!("{start}bit"));
        let (amount, period) = text.split_once('/').unwrap_or((&text, "s"));
        let period = match period.trim() {
            counted if counted.starts_with(|c: char| c.is_ascii_digit()) => {
                values::duration(counted)
            }
            // The error quotes what the user typed.
            unit => values::duration(&format!("1{unit}"))
                .map_err(|cause| cause.replacen("\"1", "\"", 1)),
        };
        Ok(Self { amount: Amount::parse(amount.trim())?, period: period? })
    }

    /// The same rate as a whole number of units in some period.
    pub fn as_whole(self) -> (u64, Duration) {
        (self.amount.numerator, self.period * self.amount.denominator)
    }

    pub fn per_second(self) -> f64 {
        self.amount.value() / self.period.as_secs_f64()
    }

    /// `10 packets a second`.
    pub fn in_words(self, noun: &str) -> impl Display {
        fmt::from_fn(move |formatter| {
            match self.amount.whole() {
                Some(count) => write!(formatter, "{}", text::counted(count, noun))?,
                None => write!(formatter, "{} {noun}s", self.amount.value())?,
            }
            write!(formatter, " {}", text::each(self.period))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_its_value() {
        let spellings = [
            ("10", 10.0, false),
            ("0.5", 0.5, false),
            (".5", 0.5, false),
            ("10.0/s", 10.0, false),
            ("1_000/s", 1000.0, false),
            ("600/min", 10.0, false),
            ("600 / Min", 10.0, false),
            ("600r/m", 10.0, false),
            ("10/second", 10.0, false),
            ("12/20min", 0.01, false),
            ("3/300 s", 0.01, false),
            ("1/ms", 1000.0, false),
            ("36/hour", 0.01, false),
            ("864/day", 0.01, false),
            ("20MB/s", 20e6, true),
            ("1.5 MiB/s", 1.5 * 1_048_576.0, true),
            ("100Mbit/s", 12.5e6, true),
            ("100Mbps", 12.5e6, true),
            ("2 kbytes/second", 2048.0, true),
            ("500B/s", 500.0, true),
        ];
        for (text, per_second, is_size) in spellings {
            let rate = Rate::parse(text).unwrap();
            assert_eq!((rate.per_second(), rate.amount.is_size), (per_second, is_size), "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused_with_its_cause() {
        let nonsense = [
            ("", "above zero"),
            ("0", "above zero"),
            ("-5", "above zero"),
            ("fast", "above zero"),
            ("1.2.3", "above zero"),
            ("1,000/s", "without commas"),
            ("10/fortnight", "not a duration"),
            ("10/", "not a duration"),
            ("600/M", "minutes or months"),
            ("10/0s", "between 1ms"),
            ("10Mb/s", "bits or bytes"),
            ("10k/s", "not a unit"),
            ("99999999999999999999999", "too large"),
        ];
        for (text, cause) in nonsense {
            let error = Rate::parse(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
