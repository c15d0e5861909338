//! One machine, on which agents take each other's place.

use std::path::Path;

use anyhow::Result;
use limiter_testbed::{Agent, xdp::Mode};

use crate::common::{CONFIG, Host, WITH_PIN};

pub const MODES: [Mode; 3] = [Mode::Native, Mode::Generic, Mode::Tc];

impl Host {
    /// `rules` is the configuration of every agent that starts on it.
    pub fn with_rules(mode: Mode, rules: &str) -> Result<Self> {
        let host = Self::new()?.in_mode(mode).with_flags(&format!("--config {CONFIG}"));
        host.sandbox.write(CONFIG, rules)?;
        Ok(host)
    }

    pub fn start_pinned(&self, binary: &Path, max_keys: u32) -> Result<Agent> {
        self.start_binary(binary, &format!("{WITH_PIN} --max-keys {max_keys}"))
    }
}
