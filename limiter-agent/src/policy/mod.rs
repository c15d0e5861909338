//! From text to one validated value.
//!
//! Every source of settings becomes [`section::Section`]s of plain text, and only those are parsed,
//! so a setting means the same wherever it is written.

mod agent;
mod describe;
mod error;
mod flags;
mod keys;
mod ports;
mod rate;
mod rule;
mod section;
mod values;

pub use self::{
    agent::{AgentSettings, Metrics, Mode},
    error::ConfigError,
    flags::Flags,
    rule::{Protocol, Rule},
};

/// What the kernel enforces.
#[derive(Debug)]
pub struct Policy {
    pub rules: Vec<Rule>,
}

#[derive(Debug)]
pub struct Config {
    pub agent: AgentSettings,
    pub policy: Policy,
}

impl Config {
    pub fn load(flags: &Flags) -> Result<Self, ConfigError> {
        let rules = vec![Rule::parse(&flags.rule, "default")?];
        Ok(Self { agent: AgentSettings::parse(&flags.agent)?, policy: Policy { rules } })
    }
}
