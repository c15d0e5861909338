//! The kernel programs. A packet goes one way: [`parse`], [`matching`], [`charge`], [`act`],
//! [`count`]. [`judge`] and the [`hooks`] string those together, [`lane`] does so
//! without a call for the commonest case, and [`raw`] holds all the unsafe code.
//! Rules that count requests are applied by a program of their own, in [`http`].
//!
//! `limiter-agent`'s build script builds this crate; on any other target it is empty. Nothing in it
//! may panic, because the verifier rejects a program that can.
#![no_std]
#![cfg(target_arch = "bpf")]
#![expect(internal_features, reason = "this target has no atomic compare-and-swap in `core`")]
#![feature(core_intrinsics, asm_experimental_arch, stmt_expr_attributes)]

mod act;
mod charge;
mod count;
mod diagnostics;
mod hooks;
mod http;
mod judge;
mod lane;
mod matching;
mod orders;
mod parse;
mod raw;
mod settle;
