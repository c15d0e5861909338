//! The real binary on devices that need a full kernel. Only `cargo xtask vm` runs these.
//!
//! An agent takes seconds to start under emulation, so each test starts as few as it can.

#[path = "../common/mod.rs"]
mod common;

mod challenge;
mod checks;
mod doctor;
mod stacked;
mod tc;
mod virtio;
mod wireguard;
