//! The bucket arithmetic, and every type that crosses the kernel boundary.
//!
//! A type that both sides change at once is generic over its `Word`: each side brings its own atomics.
//!
//! These items are internal to `limiter`. The product's interface is its commands, its
//! configuration file, its routes and its metrics.
#![cfg_attr(not(test), no_std)]

pub mod bans;
pub mod budgets;
pub mod cache;
pub mod command;
pub mod counters;
pub mod dns;
pub mod filter;
pub mod fleet;
pub mod hash;
pub mod heavy;
pub mod http;
pub mod maps;
pub mod meter;
pub mod networks;
pub mod open;
pub mod queue;
pub mod quic;
pub mod ranges;
pub mod receivers;
pub mod regulars;
pub mod rule;
pub mod sampling;
pub mod settings;
pub mod simulation;
pub mod state;
pub mod tcp;
pub mod time;

/// Fails the build when a shared type changes size, which usually means a new pinned layout.
macro_rules! assert_size {
    ($($shared:ty = $bytes:expr),+ $(,)?) => {
        $(const _: () = assert!(size_of::<$shared>() == $bytes);)+
    };
}
pub(crate) use assert_size;
