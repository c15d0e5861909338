//! What the agent asks the kernel to do with a bucket.
//!
//! A map update from user space would replace the whole element and lose a charge made meanwhile.
//! So the agent runs a program that applies these with the atomics that packets use.

use bytemuck::{Pod, Zeroable};

use crate::{
    meter::Meter,
    state::{Bucket, Key},
};

/// As many as fit in the one page that a test run takes.
pub const MAX_COMMANDS: usize = 28;

#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Operation(u64);

impl Operation {
    /// Answers with the bucket.
    pub const READ: Self = Self(1);
    /// The same, and empties its `unsynced` word.
    pub const COLLECT: Self = Self(2);
    /// Folds the command's bucket into the key's, which it makes if need be.
    pub const RAISE: Self = Self(3);
    /// Gives the key the command's bucket, unless it has one.
    pub const ADD: Self = Self(4);
    /// Fills the bucket and ends its penalty.
    pub const REFILL: Self = Self(5);
    /// Stores the command's state, if the bucket's still is `expected`.
    pub const REPLACE_STATE: Self = Self(6);
    /// Likewise for the end of the penalty.
    pub const REPLACE_PENALTY: Self = Self(7);
    /// Takes the key out of the table, if its bucket still is the command's.
    pub const EVICT: Self = Self(8);
    /// The answer when there is no such bucket, or it could not be made or evicted.
    pub const FAILED: Self = Self(9);
}

/// The bucket that a command is about.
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

/// The kernel writes its answer in the same place.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Command {
    pub operation: Operation,
    pub target: Target,
    /// These two are the [`Rule`](crate::rule::Rule)'s.
    pub salt: u64,
    pub meter: Meter,
    pub bucket: Bucket,
    pub expected: u64,
}
crate::assert_size!(Command = 120);

impl Command {
    /// With no salt, it finds no key on probation.
    pub fn new(operation: Operation, target: Target) -> Self {
        Self { operation, target, ..Self::zeroed() }
    }
}
