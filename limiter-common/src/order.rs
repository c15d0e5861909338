//! Changes that the agent asks the kernel to make to buckets.
//!
//! A map update from user space would replace the whole element and lose a charge made meanwhile.
//! So the agent runs a program that applies these with the atomics that packets use.

use bytemuck::{Pod, Zeroable};

use crate::{meter::State, state::Key};

/// As many as fit in the one page that a test run takes.
pub const MAX_ORDERS: usize = 64;

#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Operation(u32);

impl Operation {
    /// Set the state to `new`, if it still is `old`.
    pub const REPLACE: Self = Self(1);
    /// Fill the bucket and end its penalty.
    pub const REFILL: Self = Self(2);
    /// Void every mark. Due after anything that gives tokens back.
    pub const VOID_MARKS: Self = Self(3);
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Order {
    pub operation: Operation,
    /// The index of a [`Budget`](crate::state::Budget), or [`Order::KEYED`] to use `key`.
    pub budget: u32,
    pub key: Key,
    pub old: State,
    pub new: State,
}
crate::assert_size!(Order = 48);

impl Order {
    pub const KEYED: u32 = u32::MAX;
}
