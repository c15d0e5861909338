//! The agent's half of each feature. A feature holds its own loop, and the daemon runs it.

pub mod bans;
pub(crate) mod challenge;
pub(crate) mod conn_limit;
pub(crate) mod delay;
pub(crate) mod events;
pub(crate) mod fleet;
pub(crate) mod pacing;
pub(crate) mod regulars;
pub(crate) mod traffic;
