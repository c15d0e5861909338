//! The kernel programs. Start at [`pipeline::judge`], which shows the whole path of a packet.
//!
//! Each module imports only from those below it:
//!
//! | module | its job |
//! |---|---|
//! | [`programs`] | the entry points |
//! | [`pipeline`] | the stages that every packet meets: cache, lists and rules |
//! | [`features`] | what only some rules use: challenges, connection limits, HTTP, delays and more |
//! | [`stats`] | counters, and the tables behind `top` |
//! | [`store`] | the buckets |
//! | [`matching`] | which rules fit a packet, and whose bucket pays |
//! | [`facts`], [`verdict`] | what a stage is given, and what it returns |
//! | [`shared`] | what the agent provides: the policy, the maps and the clock |
//! | [`wire`] | reading and writing protocol headers |
//! | [`raw`] | wrappers around pointers and helper calls |
//!
//! `limiter-agent`'s build script builds this crate; on any other target it is empty. Nothing in it
//! may panic, because the verifier rejects a program that can.
#![no_std]
#![cfg(target_arch = "bpf")]
#![expect(internal_features, reason = "this target has no atomic compare-and-swap in `core`")]
#![expect(clippy::needless_borrows_for_generic_args, reason = "each copy of a key takes stack")]
#![feature(core_intrinsics, asm_experimental_arch, stmt_expr_attributes)]

mod facts;
mod features;
mod matching;
mod pipeline;
mod programs;
mod raw;
mod shared;
mod stats;
mod store;
mod verdict;
mod wire;
