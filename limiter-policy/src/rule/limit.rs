//! How much a rule lets through: its rate, burst, unit and algorithm, which constrain each other.

use crate::settings::of_rule as settings;
use limiter_common::meter::Meter;
use strum::{Display, EnumString, VariantNames};

use super::rate::{Amount, Rate};
use crate::{
    error::ConfigError,
    source::section::Section,
    values::{Parsed, choice},
};

const SMALLEST_DEFAULT_BYTE_BURST: u64 = 64 * 1024;

/// Beyond these, rounding a price to a tick would matter.
const MOST_PACKETS_A_SECOND: f64 = 1e9;
const MOST_BYTES_A_SECOND: f64 = 1e12 / 8.0;

#[derive(Clone, Copy, Debug, Display, EnumString, Eq, PartialEq, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Unit {
    Packets,
    Bytes,
    Connections,
    Requests,
}

impl Unit {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Packets => "packet",
            Self::Bytes => "byte",
            Self::Connections => "connection",
            Self::Requests => "request",
        }
    }

    /// Whether every packet costs something. Otherwise only those that start a connection or a
    /// request do.
    pub fn charges_every_packet(self) -> bool {
        match self {
            Self::Packets | Self::Bytes => true,
            Self::Connections | Self::Requests => false,
        }
    }
}

#[derive(Clone, Copy, Debug, EnumString, Eq, PartialEq, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Algorithm {
    TokenBucket,
    LeakyBucket,
    FixedWindow,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub rate: Rate,
    pub unit: Unit,
    pub algorithm: Algorithm,
    pub meter: Meter,
}

impl Limit {
    /// `None` for a rule that has only a cap.
    pub(crate) fn parse(section: &Section) -> Result<Option<Self>, ConfigError> {
        let Some(rate) = section.one(settings::RATE, Rate::parse)? else {
            return check_without_rate(section).map(|()| None);
        };
        let unit = match (section.one(settings::UNIT, choice)?, rate.amount.is_size) {
            (None | Some(Unit::Bytes), true) => Unit::Bytes,
            (Some(unit), true) => {
                return Err(section.error(
                    settings::UNIT,
                    format!("the rate is a size, which counts bytes and not {unit}"),
                ));
            }
            (unit, false) => unit.unwrap_or(Unit::Packets),
        };
        let algorithm = section.value(settings::ALGORITHM, choice)?;
        let burst = section.one(settings::BURST, |text| burst(text, unit, algorithm))?;
        let meter = match algorithm {
            Algorithm::FixedWindow => window(rate, unit),
            _ => bucket(rate, unit, burst),
        };
        let meter = meter.map_err(|cause| section.error(settings::RATE, cause))?;
        Ok(Some(Self { rate, unit, algorithm, meter }))
    }

    /// A token bucket with `times` its rate and its burst. `None` if that is more than any traffic could use up.
    pub(super) fn bucket_times(&self, times: u64) -> Option<Meter> {
        let (amount, period) = self.rate.as_whole();
        let (amount, burst) =
            (amount.checked_mul(times)?, self.meter.capacity().checked_mul(times)?);
        match self.unit {
            Unit::Bytes => Meter::byte_bucket(amount, period, burst),
            Unit::Packets | Unit::Connections | Unit::Requests => {
                Meter::bucket(amount, period, burst)
            }
        }
    }

    /// A token bucket of packets, from a rate alone.
    pub(crate) fn of_packets(text: &str) -> Parsed<Self> {
        let (rate, unit) = (Rate::parse(text)?, Unit::Packets);
        if rate.amount.is_size {
            return Err("this rate counts packets, so it cannot be a size".into());
        }
        Ok(Self { rate, unit, algorithm: Algorithm::TokenBucket, meter: bucket(rate, unit, None)? })
    }
}

fn check_without_rate(section: &Section) -> Result<(), ConfigError> {
    if !section.has(settings::MAX_OPEN) {
        return Err(section
            .error(settings::RATE, "a rule needs a rate, such as 10/s, or a max_open, or block"));
    }
    let counts_else =
        section.one(settings::UNIT, choice)?.is_some_and(|unit: Unit| unit != Unit::Connections);
    let idle = [settings::BURST, settings::ALGORITHM, settings::NEW_KEY_RATE]
        .into_iter()
        .find(|setting| section.has(setting));
    match idle.or(counts_else.then_some(settings::UNIT)) {
        Some(setting) => {
            Err(section.error(setting, "this needs a rate, and the rule has only a max_open"))
        }
        None => Ok(()),
    }
}

fn burst(text: &str, unit: Unit, algorithm: Algorithm) -> Parsed<u64> {
    let quoted = crate::text::quoted(text);
    let amount =
        Amount::parse(text).map_err(|cause| format!("{quoted} is not a burst: {cause}"))?;
    if algorithm == Algorithm::FixedWindow {
        Err("a fixed window takes no burst: all of its amount may come at once".into())
    } else if unit == Unit::Bytes {
        Ok(amount.rounded_up())
    } else {
        let count = amount.whole().filter(|_| !amount.is_size);
        count.ok_or_else(|| format!("{quoted} is not a whole number of {unit}"))
    }
}

fn bucket(rate: Rate, unit: Unit, burst: Option<u64>) -> Parsed<Meter> {
    let (amount, period) = rate.as_whole();
    let usual_burst = rate.amount.rounded_up();
    let meter = match unit {
        Unit::Bytes if rate.per_second() > MOST_BYTES_A_SECOND => {
            return Err("the most is 1Tbit/s".into());
        }
        Unit::Bytes => Meter::byte_bucket(
            amount,
            period,
            burst.unwrap_or(usual_burst.max(SMALLEST_DEFAULT_BYTE_BURST)),
        ),
        _ if rate.per_second() > MOST_PACKETS_A_SECOND => {
            return Err("the most is 1000000000/s".into());
        }
        _ => Meter::bucket(amount, period, burst.unwrap_or(usual_burst)),
    };
    meter.ok_or_else(|| {
        "the bucket would take over 9 years to fill; raise the rate or lower the burst".into()
    })
}

fn window(rate: Rate, unit: Unit) -> Parsed<Meter> {
    if unit == Unit::Bytes {
        return Err("a fixed window cannot count bytes; use a token bucket".into());
    }
    let limit = rate.amount.whole().ok_or("a fixed window needs a whole amount, as in 1/2s")?;
    let meter =
        Meter::window(limit, rate.period).filter(|_| rate.per_second() <= MOST_PACKETS_A_SECOND);
    meter.ok_or_else(|| {
        format!("a window counts at most {}, over at least a second", Meter::MAX_WINDOW_LIMIT)
    })
}
