//! One machine, on which agents take each other's place.

use std::{fs, path::Path};

use anyhow::Result;
use limiter_testbed::{Agent, Pair, Sandbox, xdp::Mode};

pub const MODES: [Mode; 3] = [Mode::Native, Mode::Generic, Mode::Tc];
pub const PIN: &str = "/sys/fs/bpf/limiter";
const CONFIG: &str = "/run/limiter.toml";

pub struct Host {
    pub pair: Pair,
    pub sandbox: Sandbox,
    mode: Mode,
}

impl Host {
    /// `binary` runs the sandbox's commands. `rules` is the configuration of every agent.
    pub fn new(binary: &Path, mode: Mode, rules: &str) -> Result<Self> {
        let pair = Pair::new()?;
        let sandbox = Sandbox::new(binary, &pair.server)?;
        sandbox.exec("mount", "-t bpf bpf /sys/fs/bpf")?;
        fs::write(sandbox.host_path(CONFIG), rules)?;
        Ok(Self { pair, sandbox, mode })
    }

    pub fn start(&self, binary: &Path, flags: &str) -> Result<Agent> {
        let args = format!("--iface server0 --mode {} --config {CONFIG} {flags}", self.mode);
        // Shown if the test fails, to say which of its many agents was the last.
        println!("{} {args}", binary.display());
        Agent::start_in(&self.sandbox.with_binary(binary)?, &args)
    }

    pub fn start_pinned(&self, binary: &Path, max_keys: u32) -> Result<Agent> {
        self.start(binary, &format!("--pin {PIN} --max-keys {max_keys}"))
    }
}
