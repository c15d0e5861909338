//! One validated rule.

use limiter_common::meter::Meter;
use strum::{EnumString, VariantNames};

use super::{
    ConfigError, keys,
    ports::Ports,
    rate::{Amount, Rate},
    section::Section,
    values::{self, Parsed, choice},
};

const LONGEST_NAME: usize = 64;
const SMALLEST_DEFAULT_BYTE_BURST: u64 = 64 * 1024;

#[derive(Clone, Copy, Debug, EnumString, Eq, PartialEq, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Protocol {
    Tcp,
    Udp,
    Both,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: String,
    pub ports: Ports,
    pub protocol: Protocol,
    pub rate: Rate,
    pub meter: Meter,
    pub ipv4_prefix: u8,
    pub ipv6_prefix: u8,
    pub dry_run: bool,
}

impl Rule {
    pub(super) fn parse(section: &Section, default_name: &str) -> Result<Self, ConfigError> {
        let ports = section.many(keys::PORT, Ports::parse_range)?;
        if ports.is_empty() {
            return Err(section.error(keys::PORT, "a rule needs the port to protect, such as 8080"));
        }
        let rate = section.one(keys::RATE, Rate::parse)?;
        let rate =
            rate.ok_or_else(|| section.error(keys::RATE, "a rule needs a rate, such as 10/s"))?;
        let burst = section.one(keys::BURST, Amount::parse)?.map(Amount::rounded_up);
        let (amount, period) = rate.as_whole();
        let meter = if rate.amount.is_size {
            Meter::byte_bucket(
                amount,
                period,
                burst.unwrap_or(rate.amount.rounded_up().max(SMALLEST_DEFAULT_BYTE_BURST)),
            )
        } else {
            Meter::bucket(amount, period, burst.unwrap_or(rate.amount.rounded_up()))
        };
        let prefix = |key, most| section.one(key, |text| prefix_length(text, most));
        Ok(Self {
            name: section.one(keys::NAME, name)?.unwrap_or_else(|| default_name.to_owned()),
            ports: Ports::new(ports),
            protocol: section.one(keys::PROTO, choice)?.unwrap_or(Protocol::Both),
            rate,
            meter: meter.ok_or_else(|| {
                section.error(keys::RATE, "the bucket would take over 9 years to fill")
            })?,
            ipv4_prefix: prefix(keys::IPV4_PREFIX, 32)?.unwrap_or(32),
            ipv6_prefix: prefix(keys::IPV6_PREFIX, 128)?.unwrap_or(64),
            dry_run: section.switch(keys::DRY_RUN)?,
        })
    }
}

fn name(text: &str) -> Parsed<String> {
    let fits = (1..=LONGEST_NAME).contains(&text.chars().count());
    fits.then(|| text.to_owned()).ok_or(format!("a name has from 1 to {LONGEST_NAME} characters"))
}

fn prefix_length(text: &str, most: u64) -> Parsed<u8> {
    values::whole_number(text.trim_start_matches('/'), 0..=most)
}
