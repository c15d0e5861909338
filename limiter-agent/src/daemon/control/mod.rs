//! How commands reach the agent: one line of JSON each way over a Unix socket.
//!
//! The protocol is private, and a command expects an agent of its own version.
//! The reports, which `--json` prints, are public.

mod answer;
mod client;
pub mod folder;
mod protocol;
pub mod reports;
mod server;

pub use self::{
    answer::Responder,
    client::{Client, NoAgent, NoAnswer},
    protocol::{Addition, Page, Ranking, Request, Withdrawal},
    server::Socket,
};
