//! `top`: each rule's traffic, and the keys, networks or ports that are refused most, pass most, or hold most connections.

mod draw;
mod history;
mod live;
mod plain;
#[cfg(test)]
mod tests;

use std::{
    io::{self, IsTerminal, Write},
    thread::sleep,
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use limiter_policy::ConfigError;

use self::history::TopReport;
use super::output::Output;
use crate::{
    daemon::control::{Client, Ranking, Request},
    features::traffic::Per,
};

const INTERVAL: Duration = Duration::from_secs(1);
const PRINTED_KEYS: u16 = 20;
const MOST_KEYS: i64 = 4096;

#[derive(Clone, Copy, ValueEnum)]
enum By {
    /// Packets refused by a rule, or dropped by `deny` or a ban
    Refused,
    /// Packets passed
    Passed,
    /// TCP connections held now
    Open,
}

#[derive(Args)]
#[command(after_help = "On a terminal it redraws every second. Press q, Esc or Ctrl-C to leave.")]
pub struct Options {
    /// What to rank the keys by
    #[arg(long, value_enum, default_value = "refused")]
    by: By,
    /// How to group the packets, whatever the rules' keys are
    #[arg(long, value_enum, default_value = "key")]
    per: Per,
    /// Show at most this many rows [default: 20, or as many as fit the screen]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MOST_KEYS))]
    limit: Option<u16>,
    /// Show only this rule
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// Print one report and exit; --json does so too
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    client: Client,
    #[command(flatten)]
    output: Output,
}

impl Options {
    pub fn run(self) -> Result<()> {
        ensure!(
            self.per == Per::Key || !matches!(self.by, By::Open),
            ConfigError::new("open connections are counted only by key; leave out --per")
        );
        let printed = self.limit.unwrap_or(PRINTED_KEYS).into();
        if self.once || self.output.json {
            return self.output.print(&self.ask(printed)?);
        }
        if io::stdout().is_terminal() {
            return live::run(INTERVAL, self.limit.map(usize::from), move |keys| self.ask(keys));
        }
        loop {
            writeln!(io::stdout(), "{}", self.ask(printed)?)?;
            sleep(INTERVAL);
        }
    }

    fn ask(&self, keys: usize) -> Result<TopReport> {
        let ranking = Ranking { rule: self.rule.clone(), per: self.per, keys };
        match self.by {
            By::Refused => self.client.ask(&Request::Top(ranking)).map(TopReport::Refused),
            By::Passed => self.client.ask(&Request::TopByPassed(ranking)).map(TopReport::Passed),
            By::Open => self.client.ask(&Request::TopByOpen(ranking)).map(TopReport::Open),
        }
    }
}
