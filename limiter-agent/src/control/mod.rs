//! How commands reach the agent: one line of JSON each way over a Unix socket.
//!
//! The protocol is private. The reports, which `--json` prints, are public.

mod answer;
mod client;
pub mod reports;
mod server;

use std::{net::IpAddr, time::Duration};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::{client::Client, server::Socket};
use crate::bans::Kind;

#[derive(Debug, Deserialize, Serialize)]
pub enum Request {
    Status,
    Top { rule: Option<String>, keys: usize },
    Explain(IpAddr),
    Refill(IpAddr),
    Add { kind: Kind, prefix: IpNet, lasts: Option<Duration> },
    Remove { kind: Kind, prefix: IpNet },
    List,
    Reload,
}

#[derive(Deserialize, Serialize)]
enum Reply<T> {
    Done(T),
    Failed(String),
    BadConfiguration(String),
}
