//! The fixture that tests of the real binary start from.

use std::path::Path;

use anyhow::Result;
use limiter_testbed::{Agent, Outcome, Pair, Sandbox, xdp::Mode};

use super::{BINARY, CONFIG};

/// A server with the agent installed, and a client at the other end of its `server0`.
///
/// The server has its own `/run`, `/var/lib` and `/sys/fs/bpf`, so agents that run there one after
/// another find each other's state folder and pin.
pub struct Host {
    pub pair: Pair,
    pub sandbox: Sandbox,
    /// Given to every agent that starts here.
    flags: String,
}

impl Host {
    pub fn new() -> Result<Self> {
        Self::on(Pair::new()?)
    }

    /// For a pair that the test has prepared, such as one with other offloads.
    pub fn on(pair: Pair) -> Result<Self> {
        let sandbox = Sandbox::new(BINARY, &pair.server)?;
        sandbox.exec("mount", "-t bpf bpf /sys/fs/bpf")?;
        Ok(Self { pair, sandbox, flags: String::new() })
    }

    /// Adds `flags` to the command line of every agent that starts here.
    pub fn with_flags(self, flags: &str) -> Self {
        Self { flags: format!("{} {flags}", self.flags), ..self }
    }

    /// Makes every agent attach to the server's end of the link, in `mode`.
    pub fn in_mode(self, mode: Mode) -> Self {
        let flags = format!("--iface {} --mode {mode}", self.pair.link.server_iface);
        self.with_flags(&flags)
    }

    /// Starts an agent with these further flags, and waits until it is ready.
    pub fn start(&self, flags: &str) -> Result<Agent> {
        self.start_binary(Path::new(BINARY), flags)
    }

    /// Writes `config` to [`CONFIG`], and starts an agent that reads it.
    pub fn start_configured(&self, config: &str) -> Result<Agent> {
        self.start_configured_with(config, "")
    }

    pub fn start_configured_with(&self, config: &str, flags: &str) -> Result<Agent> {
        self.sandbox.write(CONFIG, config)?;
        self.start(&format!("--config {CONFIG} {flags}"))
    }

    /// Starts another build of the agent. [`Agent::report`] then runs that build's commands.
    pub fn start_binary(&self, binary: &Path, flags: &str) -> Result<Agent> {
        let args = format!("{} {flags}", self.flags);
        // Shown if the test fails, to say which of its agents was the last.
        println!("{} {args}", binary.display());
        Agent::start_in(&self.sandbox.with_binary(binary)?, &args)
    }

    /// Writes `config` to [`CONFIG`], and runs `reload`.
    pub fn reload(&self, config: &str) -> Result<Outcome> {
        self.sandbox.write(CONFIG, config)?;
        self.sandbox.run("reload")
    }

    /// Runs a command that must succeed, and returns its output.
    pub fn output(&self, command: &str) -> Result<String> {
        self.sandbox.run(command)?.success()
    }

    /// Runs a command that must succeed, and returns its JSON.
    pub fn report(&self, command: &str) -> Result<serde_json::Value> {
        self.sandbox.report(command)
    }
}
