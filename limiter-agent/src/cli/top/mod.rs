//! `top`: each rule's traffic, and the keys that are refused most, pass most, or hold most connections.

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

use anyhow::Result;
use clap::{Args, ValueEnum};

use self::history::TopReport;
use super::output::Output;
use crate::daemon::control::{Client, Ranking, Request};

const INTERVAL: Duration = Duration::from_secs(1);
const PRINTED_KEYS: usize = 20;

#[derive(Clone, Copy, ValueEnum)]
enum By {
    /// Packets refused
    Refused,
    /// Packets passed
    Passed,
    /// TCP connections held now
    Open,
}

#[derive(Args)]
pub struct Options {
    /// What to rank the keys by
    #[arg(long, value_enum, default_value = "refused")]
    by: By,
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
        if self.once || self.output.json {
            return self.output.print(&self.ask(PRINTED_KEYS)?);
        }
        if io::stdout().is_terminal() {
            return live::run(INTERVAL, move |keys| self.ask(keys));
        }
        loop {
            writeln!(io::stdout(), "{}", self.ask(PRINTED_KEYS)?)?;
            sleep(INTERVAL);
        }
    }

    fn ask(&self, keys: usize) -> Result<TopReport> {
        let ranking = Ranking { rule: self.rule.clone(), keys };
        match self.by {
            By::Refused => self.client.ask(&Request::Top(ranking)).map(TopReport::Refused),
            By::Passed => self.client.ask(&Request::TopByPassed(ranking)).map(TopReport::Passed),
            By::Open => self.client.ask(&Request::TopByOpen(ranking)).map(TopReport::Open),
        }
    }
}
