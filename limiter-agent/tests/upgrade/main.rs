//! What each earlier release leaves behind, adopted by this agent, and the other way round.
//!
//! These tests use only the two binaries, so they hold however either keeps its state. Most rules
//! refill so slowly that counts are exact however slow the machine is.

mod agents;
mod fleet;
mod host;
mod lists;
mod pin;
mod pin_flooded;
