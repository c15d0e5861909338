//! `cargo xtask demo`: the agent at work, in namespaces.

mod abuser;
mod challenge;
mod cluster;
mod crowd;
mod dns;
mod held;

use std::path::Path;

use anyhow::Result;
use clap::Args;

use crate::setup::Purpose;

type Scene = fn(&Path, &Options) -> Result<()>;

#[derive(Args)]
pub struct Options {
    /// Where the agent attaches
    #[arg(long, default_value = "auto", value_parser = ["auto", "native", "generic", "tc"])]
    mode: String,
    /// Show three nodes sharing one limit through Redis
    #[arg(long, group = "scene")]
    cluster: bool,
    /// Show SYN cookies under a forged flood
    #[arg(long, group = "scene")]
    challenge: bool,
    /// Show a DNS client beside an abuser being sent to TCP
    #[arg(long, group = "scene")]
    dns: bool,
    /// Show a client holding all of nginx's connections, and the cures
    #[arg(long, group = "scene")]
    held: bool,
    /// Show regular clients while a crowd attacks, without `prefer` and with it
    #[arg(long, group = "scene")]
    crowd: bool,
}

impl Options {
    /// Leaves out the default, because the demo shows the shortest command that would do.
    fn add_to(&self, flags: String) -> String {
        if self.mode == "auto" { flags } else { format!("{flags} --mode {}", self.mode) }
    }

    /// What must be installed for the chosen scene, and the scene.
    pub fn scene(&self) -> (Purpose, Scene) {
        match self {
            Self { cluster: true, .. } => (Purpose::Fleet, cluster::run),
            Self { challenge: true, .. } => (Purpose::Replies, challenge::run),
            Self { dns: true, .. } => (Purpose::Replies, dns::run),
            Self { held: true, .. } => (Purpose::Web, held::run),
            Self { crowd: true, .. } => (Purpose::Demo, crowd::run),
            _ => (Purpose::Demo, abuser::run),
        }
    }
}
