//! What a policy says about addresses, as sorted ranges that cover a whole family.
//!
//! However many prefixes overlap an address, one walk down a tree of cache lines finds all that they
//! mean. A million ranges also load far faster than a trie, and take a fraction of its memory.

use bytemuck::{Pod, Zeroable};

use crate::{rule::RuleSet, state::Address};

#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Listing(pub u64);

impl Listing {
    pub const UNLISTED: Self = Self(0);
    pub const ALLOWED: Self = Self(1);
    pub const DENIED: Self = Self(2);
    pub const BANNED: Self = Self(3);
}

/// What the addresses of a range have in common.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Class {
    /// The rules that do not rule them out.
    pub rules: RuleSet,
    /// A bit for each group that holds them.
    pub groups: u64,
    pub listing: Listing,
}

/// Runs from its start to the next range's. The first starts at zero.
pub trait Range: Pod {
    fn new(start: u128, leads_to: u32) -> Self;
    fn starts_by(&self, address: &Address) -> bool;
    /// The index of a [`Node`], or in the lowest level that of a [`Class`].
    fn leads_to(&self) -> u32;
}

pub const FAN_OUT: usize = 8;

/// Sorted. A short node repeats its last range.
pub type Node<R> = [R; FAN_OUT];

/// Where `address` goes from `node`.
#[inline(always)]
pub fn descend<R: Range>(node: &Node<R>, address: &Address) -> u32 {
    let [first, later @ ..] = node;
    later.iter().rfind(|range| range.starts_by(address)).unwrap_or(first).leads_to()
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Shape {
    pub root: u32,
    pub levels: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct RangeV4 {
    start: u32,
    leads_to: u32,
}

impl Range for RangeV4 {
    fn new(start: u128, leads_to: u32) -> Self {
        Self { start: start as u32, leads_to }
    }

    #[inline(always)]
    fn starts_by(&self, address: &Address) -> bool {
        self.start <= (u64::from_le(address.0[0]) as u32).swap_bytes()
    }

    #[inline(always)]
    fn leads_to(&self) -> u32 {
        self.leads_to
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct RangeV6 {
    high: u64,
    low: u64,
    leads_to: u64,
}

impl Range for RangeV6 {
    fn new(start: u128, leads_to: u32) -> Self {
        Self { high: (start >> 64) as u64, low: start as u64, leads_to: leads_to.into() }
    }

    #[inline(always)]
    fn starts_by(&self, Address([high, low]): &Address) -> bool {
        let high = u64::from_be(*high);
        self.high < high || (self.high == high && self.low <= u64::from_be(*low))
    }

    #[inline(always)]
    fn leads_to(&self) -> u32 {
        self.leads_to as u32
    }
}

crate::assert_size!(Class = 24, RangeV4 = 8, RangeV6 = 24);
