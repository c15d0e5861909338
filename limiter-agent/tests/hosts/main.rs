//! The real binary, on hosts as people have them: with late interfaces, containers, gateways and stalled logs.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod growth;
mod interfaces;
mod lockout;
mod misplaced;
mod neighbours;
mod output;
mod precedence;
mod regulars;
mod resources;

use std::fs;

use anyhow::Result;
use limiter_testbed::{Agent, Family::V4, Link, Pair, Process, wait_until};

use crate::common::{BINARY, CONFIG, Host, assert_mentions};

const RULE: &str = "[[rule]]\nname = 'default'\nport = 8080\nrate = '10/day'\n";

impl Host {
    /// The warnings that `check` gives for `config`.
    fn check(&self, config: &str) -> Result<String> {
        self.sandbox.write(CONFIG, config)?;
        Ok(warnings(&self.output(&format!("check --config {CONFIG}"))?))
    }

    /// Adds `server{number}`.
    fn plug(&self, number: u8) -> Result<Pair> {
        let Pair { client, server, .. } = &self.pair;
        let link = Link::connect(client, server, number)?;
        Ok(Pair { client: client.clone(), server: server.clone(), link })
    }

    /// From an SSH session of `client` to port 22.
    fn run_from(&self, client: &str, args: &str) -> Result<Process> {
        let mut command = self.sandbox.command(args);
        command.env("SSH_CONNECTION", format!("{client} 50000 10.0.0.1 22"));
        Process::spawn(command)
    }
}

/// How many of 25 datagrams from one of its clients get through.
fn passing(pair: &Pair, client: u8) -> Result<u64> {
    pair.arriving(V4, client, 8080, 25)
}

fn warnings(output: &str) -> String {
    output.lines().filter(|line| line.starts_with("warning")).collect::<Vec<_>>().join("\n")
}

fn wait_for_health(agent: &Agent, status: u16) -> Result<()> {
    wait_until(&format!("/healthz to be {status}"), || Ok(agent.health()? == status))
}
