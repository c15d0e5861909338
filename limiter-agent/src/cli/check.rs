//! `check`: validate, and say each rule in words.

use std::fmt::{self, Display};

use anyhow::Result;
use clap::Args;
use limiter_policy::{AgentSettings, Config, Flags, Policy};
use serde::Serialize;

use super::output::Output;
use crate::{
    diagnose::audit::{self, Host, Session, place},
    host::interfaces::select,
};

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Serialize)]
struct CheckReport {
    rules: Vec<Described>,
    allow_prefixes: usize,
    deny_prefixes: usize,
    warnings: Vec<String>,
    #[serde(skip)]
    lines: Vec<String>,
}

#[derive(Serialize)]
struct Described {
    name: String,
    description: String,
}

impl Display for CheckReport {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(formatter, "{line}"))?;
        self.warnings.iter().try_for_each(|warning| writeln!(formatter, "warning: {warning}"))
    }
}

/// The file may be for another host, so an absent interface is no mistake.
fn on_this_host(settings: &AgentSettings, policy: &Policy) -> Result<Vec<String>> {
    let interfaces: Vec<_> =
        select(&settings.interfaces)?.into_values().flatten().flatten().collect();
    let host = Host::read(interfaces.iter().map(|interface| (interface, settings.mode)))?;
    Ok([audit::warnings(&host, policy, Session::own()), place::misses(&host, policy)].concat())
}

impl Check {
    pub fn run(self) -> Result<()> {
        let Config { agent, policy, mut warnings, .. } = Config::load(&self.flags)?;
        warnings.extend(policy.warnings(agent.pin.is_some(), &audit::host_ports()));
        match on_this_host(&agent, &policy) {
            Ok(found) => warnings.extend(found),
            Err(error) => log::warn!("cannot check the rules against this host: {error:#}"),
        }
        let rules = policy
            .rules
            .iter()
            .map(|rule| Described { name: rule.name.clone(), description: policy.describe(rule) });
        self.output.print(&CheckReport {
            rules: rules.collect(),
            allow_prefixes: policy.allow.len(),
            deny_prefixes: policy.deny.len(),
            warnings,
            lines: policy.in_words(),
        })
    }
}
