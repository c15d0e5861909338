//! `top`: each rule's traffic, and the keys that are refused most.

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
use clap::Args;

use super::output::Output;
use crate::control::{Client, Request, reports::Top};

const INTERVAL: Duration = Duration::from_secs(1);
const PRINTED_KEYS: usize = 20;

#[derive(Args)]
pub struct Options {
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

    fn ask(&self, keys: usize) -> Result<Top> {
        self.client.ask(&Request::Top { rule: self.rule.clone(), keys })
    }
}
