//! `check`: validate, and say each rule in words.

use std::fmt::{self, Display};

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::output::Output;
use crate::policy::{Config, Flags};

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Serialize)]
struct Report {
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

impl Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(formatter, "{line}"))?;
        self.warnings.iter().try_for_each(|warning| writeln!(formatter, "warning: {warning}"))
    }
}

impl Check {
    pub fn run(self) -> Result<()> {
        let Config { agent, policy, .. } = Config::load(&self.flags)?;
        let rules = policy
            .rules
            .iter()
            .map(|rule| Described { name: rule.name.clone(), description: policy.describe(rule) });
        self.output.print(&Report {
            rules: rules.collect(),
            allow_prefixes: policy.allow.len(),
            deny_prefixes: policy.deny.len(),
            warnings: policy.warnings(agent.pin.is_some()),
            lines: policy.in_words(),
        })
    }
}
