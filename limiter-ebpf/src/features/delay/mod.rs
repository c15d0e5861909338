//! Leaky buckets: an admitted packet may have to wait in the agent's [`queue`]. A [`ticket`] lets it past
//! the hook when it comes back.

pub mod queue;
pub mod ticket;
