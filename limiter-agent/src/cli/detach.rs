//! `detach`: end pinned enforcement, with or without an agent.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use limiter_policy::text::{counted, listed};

use super::output::Output;
use crate::{
    daemon::control::reports::Done,
    datapath::{self, Detached},
};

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
        let Detached { interfaces, closed_connections } =
            datapath::detach(&self.pin).with_context(|| format!("cannot detach {folder}"))?;
        let mut message = match interfaces.is_empty() {
            true => format!("nothing was attached from {folder}"),
            false => format!("detached from {}", listed(interfaces, "and")),
        };
        if closed_connections > 0 {
            message += &format!("; closed {}", counted(closed_connections, "spliced connection"));
        }
        self.output.print(&Done { message, ..Done::default() })
    }
}
