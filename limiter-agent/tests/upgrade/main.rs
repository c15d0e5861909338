//! What each earlier release leaves behind, adopted by this agent.
//!
//! These tests use only the two binaries, so they hold however either keeps its state. Most rules
//! refill so slowly that counts are exact however slow the machine is.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod agents;
mod configs;
mod connections;
mod fleet;
mod host;
mod lists;
mod pin;
mod pin_flooded;
mod state_folder;
