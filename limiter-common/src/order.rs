//! Changes that the agent asks the kernel to make to buckets.
//!
//! A map update from user space would replace the whole element and lose a charge made meanwhile.
//! So the agent runs a program that applies these with the atomics that packets use.

use bytemuck::{Pod, Zeroable};

use crate::state::Key;

/// As many as fit in the one page that a test run takes.
pub const MAX_ORDERS: usize = 60;

#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Operation(u64);

impl Operation {
    /// Set the state to `new`, if it still is `old`.
    pub const REPLACE_STATE: Self = Self(1);
    /// Likewise for the end of the penalty.
    pub const REPLACE_PENALTY: Self = Self(4);
    /// Fill the bucket and end its penalty.
    pub const REFILL: Self = Self(2);
    /// Void every mark. Due after anything that gives tokens back.
    pub const VOID_MARKS: Self = Self(3);
    /// Store `new` in the [`Signals`](crate::state::Signals).
    pub const SET_HAS_BANS: Self = Self(5);
    pub const SET_FLEET_LEASE: Self = Self(6);
}

/// The bucket that an order is about.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Target {
    pub key: Key,
    /// The index of a [`Budget`](crate::state::Budget), or [`Target::KEYED`] to use `key`.
    pub budget: u64,
}

impl Target {
    pub const KEYED: u64 = u64::MAX;

    pub const fn key(key: Key) -> Self {
        Self { key, budget: Self::KEYED }
    }

    pub const fn budget(index: u16) -> Self {
        Self { key: Key::NOBODY, budget: index as u64 }
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Order {
    pub operation: Operation,
    pub target: Target,
    pub old: u64,
    pub new: u64,
}
crate::assert_size!(Order = 56);

impl Order {
    pub const VOID_MARKS: Self = Self::signal(Operation::VOID_MARKS, 0);

    /// An order that is about no bucket.
    pub const fn signal(operation: Operation, value: u64) -> Self {
        Self::new(operation, Target::budget(0), 0, value)
    }

    pub const fn new(operation: Operation, target: Target, old: u64, new: u64) -> Self {
        Self { operation, target, old, new }
    }
}
