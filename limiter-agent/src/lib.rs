//! The agent. A setting goes one way: text, then a validated [`policy`], then the [`datapath`]'s maps.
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
mod fleet;
mod interfaces;
mod lock;
mod memory;
mod metrics;
pub mod policy;
mod privileges;
mod replay;
mod text;
