//! During and after an attack: who sends, bans and their owners, and `events`.

#[path = "../common/mod.rs"]
mod common;

mod crowds;
mod events;
mod offline;
mod owners;
mod verdicts;
mod walkthrough;

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use limiter_testbed::{Family::V4, PacketSender, Process, frames, xdp::Mode};
use serde_json::Value;

use crate::common::{Host, PORT};

const FOLDER: &str = "--state-dir /var/lib/limiter";

/// In generic mode, a packet has been judged by the time that it is sent.
fn new_host() -> Result<Host> {
    Ok(Host::new()?.in_mode(Mode::Generic).with_flags(&format!("--port {PORT} --max-keys 65536")))
}

impl Host {
    /// With one more argument, which may have spaces in it.
    fn output_with(&self, command: &str, last: &str) -> Result<String> {
        let mut command = self.sandbox.command(command);
        command.arg(last);
        Process::spawn(command)?.wait()?.success()
    }

    fn events(&self, flags: &str) -> Result<Vec<Value>> {
        self.report(&format!("events {flags}"))?["events"].as_array().cloned().context("no events")
    }

    fn kinds(&self, flags: &str) -> Result<Vec<String>> {
        Ok(self
            .events(flags)?
            .iter()
            .map(|event| event["event"].as_str().unwrap().into())
            .collect())
    }

    /// A datagram from each of `sources`.
    fn send_from(&self, sources: impl IntoIterator<Item = Ipv4Addr>) -> Result<()> {
        let to = self.pair.link.server(V4, PORT);
        let frames =
            sources.into_iter().map(|from| frames::udp(SocketAddr::from((from, 4000)), to, &[]));
        PacketSender::open(&self.pair.client, "client0")?.send(&Vec::from_iter(frames))
    }
}
