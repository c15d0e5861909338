//! The bucket arithmetic, and every type that crosses the kernel boundary.
//!
//! These items are internal to `limiter`. The product's interface is its commands, its
//! configuration file, its routes and its metrics.
#![cfg_attr(not(test), no_std)]

pub mod bans;
pub mod counters;
pub mod fleet;
pub mod heavy;
pub mod http;
pub mod mark;
pub mod meter;
pub mod order;
pub mod queue;
pub mod ranges;
pub mod rule;
pub mod settings;
pub mod simulation;
pub mod state;
pub mod time;

/// Fails the build when a shared type changes size, which usually means a new pinned layout.
macro_rules! assert_size {
    ($($shared:ty = $bytes:expr),+ $(,)?) => {
        $(const _: () = assert!(size_of::<$shared>() == $bytes);)+
    };
}
pub(crate) use assert_size;
