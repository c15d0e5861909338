//! `detach`: end pinned enforcement, with or without an agent.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::output::Output;
use crate::{control::reports::Done, datapath, text::listed};

#[derive(Args)]
pub struct Detach {
    /// The folder that the agent was given
    #[arg(long, value_name = "DIR")]
    pin: PathBuf,
    #[command(flatten)]
    output: Output,
}

impl Detach {
    pub fn run(self) -> Result<()> {
        let folder = self.pin.display();
        let message = match datapath::detach(&self.pin)
            .with_context(|| format!("cannot detach {folder}"))?
        {
            interfaces if interfaces.is_empty() => format!("nothing was attached from {folder}"),
            interfaces => format!("detached from {}", listed(interfaces, "and")),
        };
        self.output.print(&Done { message })
    }
}
