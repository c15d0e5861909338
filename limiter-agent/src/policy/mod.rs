//! From text to one validated value.
//!
//! Every source of settings becomes [`section::Section`]s of plain text, and only those are parsed,
//! so a setting means the same wherever it is written.

mod agent;
mod config;
mod describe;
mod error;
mod file;
mod flags;
mod keys;
mod limit;
mod ports;
mod prefixes;
mod rate;
mod redis_url;
mod requests;
mod rule;
mod section;
mod values;
mod warnings;

use std::net::IpAddr;

use ipnet::IpNet;

pub use self::{
    agent::{AgentSettings, DEFAULT_CONTROL, Mode, Place},
    config::Config,
    error::ConfigError,
    flags::Flags,
    limit::{Algorithm, Limit, Unit},
    prefixes::{Addresses, Group, parse_prefix},
    redis_url::{Host, Login, RedisUrl, Servers, Tls},
    requests::Requests,
    rule::{Action, KeyBy, OnRedisFailure, Protocol, Rule},
    values::duration as parse_duration,
};

/// What the kernel enforces.
#[derive(Debug, PartialEq)]
pub struct Policy {
    pub allow: Vec<IpNet>,
    pub deny: Vec<IpNet>,
    pub groups: Vec<Group>,
    pub rules: Vec<Rule>,
    pub replies: Limit,
    /// Lists and bans drop nothing. Each rule has its own switch.
    pub dry_run: bool,
}

impl Policy {
    pub fn holds(&self) -> bool {
        self.rules.iter().any(Rule::holds)
    }

    pub fn answers(&self) -> bool {
        self.rules.iter().any(|rule| rule.answers() && rule.requests.is_none())
    }

    pub fn counts_requests(&self) -> bool {
        self.rules.iter().any(|rule| rule.requests.is_some())
    }

    pub fn covers_source(&self, rule: &Rule, source: IpAddr) -> bool {
        let names_it = |addresses: &Addresses| {
            prefixes::holds(&addresses.prefixes, source)
                || addresses.groups.iter().any(|&group| self.groups[group].contains(source))
        };
        rule.from.as_ref().is_none_or(names_it) && !names_it(&rule.except)
    }
}
