//! The agent. A setting goes one way: text, then a validated [`policy`], then the [`datapath`]'s maps.
//!
//! Imports run one way: `commands`, then `agent` and `replay`, then `control` and `metrics`, then `enforcer`, `monitor`,
//! `bans`, `doctor`, `fleet` and `delay`, then `datapath`, `interfaces` and `policy`.
//!
//! This library exists for the binary and its tests, and its items are internal. The product's
//! interface is its commands, its configuration file, its routes and its metrics.

mod agent;
pub mod bans;
pub mod commands;
mod control;
pub mod datapath;
mod delay;
mod doctor;
mod enforcer;
mod fleet;
pub mod interfaces;
mod kernel;
mod lock;
mod memory;
mod metrics;
mod monitor;
pub mod policy;
mod privileges;
mod replay;
mod systemd;
mod text;
