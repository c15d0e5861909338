//! A command's end of the socket.

use std::{
    io::{ErrorKind, Read, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use limiter_policy::{ConfigError, DEFAULT_CONTROL};
use serde::de::DeserializeOwned;

use super::protocol::{Reply, Request, UNKNOWN};

/// Long enough for a reload of the largest lists.
const PATIENCE: Duration = Duration::from_secs(60);
const RESTART: &str = "if the agent was started before an upgrade, restart it";

#[derive(Debug, thiserror::Error)]
#[error("no agent is running at {}; start one, or name its socket with --control", .0.display())]
pub struct NoAgent(PathBuf);

#[derive(Debug, thiserror::Error)]
#[error("the agent at {} did not answer; the command may have been carried out, so check with `list` or `status`", .0.display())]
pub struct NoAnswer(PathBuf);

#[derive(Args, Clone)]
pub struct Client {
    /// The agent's socket
    #[arg(long, value_name = "PATH", default_value = DEFAULT_CONTROL)]
    control: PathBuf,
}

impl Client {
    pub fn is_default(&self) -> bool {
        self.control.as_os_str() == DEFAULT_CONTROL
    }

    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let path = self.control.display();
        let mut stream =
            UnixStream::connect(&self.control).map_err(|error| match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                    NoAgent(self.control.clone()).into()
                }
                ErrorKind::PermissionDenied => {
                    anyhow!("only root may use {path}; run this with sudo")
                }
                _ => anyhow!("cannot reach the agent at {path}: {error}"),
            })?;
        let mut reply = Vec::new();
        let request = serde_json::to_string(request)? + "\n";
        stream.set_read_timeout(Some(PATIENCE))?;
        let exchange =
            stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_end(&mut reply));
        exchange.ok().filter(|&length| length > 0).ok_or_else(|| NoAnswer(self.control.clone()))?;
        match serde_json::from_slice(&reply)
            .with_context(|| format!("the agent's answer is unreadable; {RESTART}"))?
        {
            Reply::Done(report) => Ok(report),
            Reply::Failed(message) if message.starts_with(UNKNOWN) => {
                Err(anyhow!("{UNKNOWN}; {RESTART}"))
            }
            Reply::Failed(message) => Err(anyhow!(message)),
            Reply::BadConfiguration(message) => Err(ConfigError::new(message).into()),
        }
    }
}
