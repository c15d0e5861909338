//! The agent. It takes a validated policy from `limiter-policy`, and puts it in force.
//!
//! Each module imports only from those below it:
//!
//! | module | its job |
//! |---|---|
//! | [`cli`] | arguments, and printing |
//! | `offline` | running a capture through the rules, attached to nothing |
//! | `daemon` | start, reload and stop; the supervised tasks; the control socket and metrics |
//! | `diagnose` | whether a policy suits this host, and why an interface refuses a mode |
//! | [`features`] | the agent's half of bans, connection limits, delays, events and the fleet |
//! | [`datapath`] | maps, programs, links and the pin |
//! | [`host`] | netlink, sockets, interfaces, systemd and privileges |
//!
//! This library exists for the binary and its tests, and its items are internal. The product's
//! interface is its commands, its configuration file, its routes and its metrics.

pub mod cli;
mod daemon;
pub mod datapath;
mod diagnose;
pub mod features;
pub mod host;
mod offline;
