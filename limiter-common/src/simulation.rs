//! What passes between the agent and a program that is attached to nothing.

use bytemuck::{Pod, Zeroable};

use crate::{
    rule::MAX_RULES,
    state::{Address, Family, Key},
    time::Moment,
};

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Ruling {
    pub key: Key,
    /// Zero if the rule did not judge the packet.
    pub units: u32,
    /// A [`Verdict`](crate::counters::Verdict).
    pub verdict: u32,
}

/// The agent sets the time and zeroes the rest; the program says what it did with one packet.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Simulation {
    pub now: Moment,
    /// Zero unless the packet would have been held.
    pub due: Moment,
    pub source: Address,
    pub family: Family,
    /// One more than the [`List`](crate::counters::List) that named the source.
    pub list: u32,
    /// By [`Slot`](crate::rule::Slot).
    pub rulings: [Ruling; MAX_RULES],
}
crate::assert_size!(Simulation = 2088);
