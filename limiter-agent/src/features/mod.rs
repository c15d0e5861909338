//! The agent's half of each feature.

pub mod bans;
pub(crate) mod conn_limit;
pub(crate) mod delay;
pub(crate) mod events;
pub(crate) mod fleet;
