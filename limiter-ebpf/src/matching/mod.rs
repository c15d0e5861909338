//! Which [`rules`] fit a packet, and under each of them which of the [`keys`] pays.

pub mod keys;
pub mod rules;
