//! One rule as the kernel applies it, and sets of rules as bits.

use core::ops::{BitAnd, BitOr, BitOrAssign, Not};

use bytemuck::{NoUninit, Pod, Zeroable};

use crate::{
    cache::CacheClock,
    meter::Meter,
    state::{Address, RULE_BUDGETS, RuleId},
    time::Span,
};

pub const MAX_RULES: usize = 64;
const _: () = assert!(RULE_BUDGETS as usize == 4 * MAX_RULES);
pub const MAX_GROUPS: usize = 64;

/// A bit for each rule, the lowest for the first. Matching is the AND of a few of these.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct RuleSet(pub u64);

impl RuleSet {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);

    pub const fn only(position: usize) -> Self {
        Self(1 << position)
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The slot of the first rule in the set.
    #[inline(always)]
    pub fn first(self) -> Slot {
        Slot::of_lowest_bit(self.0)
    }

    #[inline(always)]
    pub fn only_first(self) -> Self {
        Self(self.0 & self.0.wrapping_neg())
    }

    /// Those that come before every rule of `others`.
    #[inline(always)]
    pub fn before(self, others: Self) -> Self {
        Self(self.0 & !others.0 & others.0.wrapping_sub(1))
    }

    #[inline(always)]
    pub fn without_first(self) -> Self {
        Self(self.0 & self.0.wrapping_sub(1))
    }
}

impl BitAnd for RuleSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for RuleSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for RuleSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl Not for RuleSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

/// Where a bit's entry sits in a table of 64.
///
/// BPF cannot count trailing zeros. Multiplying the bit by a de Bruijn sequence gives each one a
/// different index, and filling the tables in that order saves translating it back.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Slot(u64);

impl Slot {
    pub fn of_position(position: usize) -> Self {
        Self::of_lowest_bit(1 << position)
    }

    #[inline(always)]
    pub fn of_lowest_bit(bits: u64) -> Self {
        Self::of_bit(bits & bits.wrapping_neg())
    }

    /// For a word in which exactly one bit is set.
    #[inline(always)]
    pub fn of_bit(bit: u64) -> Self {
        const DE_BRUIJN: u64 = 0x0218_a392_cd3d_5dbf;
        Self(bit.wrapping_mul(DE_BRUIJN) >> 58)
    }

    #[inline(always)]
    pub fn of_index(index: u32) -> Self {
        Self(index.into())
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize % MAX_RULES
    }
}

/// What a rule charges for a packet.
#[derive(Clone, Copy, Debug, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(u8)]
pub enum Charge {
    Segments = 0,
    /// For rules that see every fragment.
    PacketBytes,
    /// For rules that see only a datagram's first fragment.
    DatagramBytes,
    /// One, however many segments were merged into it.
    Request,
}

/// Who shares a bucket.
#[derive(Clone, Copy, Debug, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(u8)]
pub enum Subject {
    Source = 0,
    Destination,
    Group,
    Everyone,
    /// The value of the rule's `header`.
    Header,
}

/// What becomes of a refused packet.
#[derive(Clone, Copy, Debug, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(u8)]
pub enum Action {
    Drop = 0,
    Reject,
    Respond,
    Truncate,
}

/// Whether a rule's buckets are the fleet's, and if so what it does while Redis is out of reach.
#[derive(Clone, Copy, Debug, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(u8)]
pub enum Sharing {
    Never,
    OrLimitLocally,
    OrPass,
    OrRefuse,
}

/// Declares a struct of exactly `$bytes`, with a last field `padding` that takes up what is left.
/// A gap between two fields is a compile error, so put a narrow field after the wide ones.
macro_rules! padded {
    ($(#[$meta:meta])* pub struct $name:ident[$bytes:literal] {
        $($(#[$doc:meta])* pub $field:ident: $type:ty,)+
    }) => {
        $(#[$meta])*
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)+
            pub padding: [u8; $bytes $(- size_of::<$type>())+],
        }
        crate::assert_size!($name = $bytes);
    };
}

padded! {
    /// A power of two in size, so that finding one takes a shift and not a multiplication.
    #[derive(Clone, Copy, Debug, NoUninit, Zeroable)]
    #[repr(C)]
    pub struct Rule[256] {
        /// How much of an address is the key, by family.
        pub masks: [Address; 2],
        /// Part of its keys' tags on probation. It changes with its id and its limits.
        pub salt: u64,
        pub id: RuleId,
        /// The index of its [`Budget`](crate::state::Budget) for everyone. The next is for new keys.
        /// A rule that has keys uses the first for the new keys of QUIC.
        pub budget: u16,
        pub cache_clock: CacheClock,
        pub charge: Charge,
        pub subject: Subject,
        pub dry_run: bool,
        pub caps_new_keys: bool,
        pub action: Action,
        /// It is a leaky bucket, and not a dry run.
        pub holds: bool,
        pub sharing: Sharing,
        /// For [`Subject::Header`]: its place among the [`Patterns`](crate::http::Patterns).
        pub header: u8,

        pub meter: Meter,
        pub penalty: Span,
        /// For [`Subject::Group`]: a bit for each group that has a bucket here.
        pub groups: u64,
        pub new_keys: Meter,
        /// For a rule that challenges above a rate.
        pub unchallenged: Meter,
        /// For a rule that has buckets for [`networks`](crate::networks).
        pub per_network: Meter,
        /// Zero if it has no cap.
        pub max_open: u32,
        /// Names its lists of connections. It changes with whatever decides which belong on them.
        pub cap_id: RuleId,
        /// In place of `id` in the keys of its [`regulars`](crate::regulars).
        pub regulars_id: RuleId,
        /// A source is reported again once the time has changed, without this many of its low bits.
        pub sighting_shift: u8,
        /// Its `prefer` names regulars, and it names sources.
        pub prefers_regulars: bool,
        pub prefers_sources: bool,
        pub counts_quic: bool,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_position_has_its_own_slot() {
        let slots: BTreeSet<_> = (0..MAX_RULES).map(|at| Slot::of_position(at).index()).collect();
        assert_eq!(slots.len(), MAX_RULES);
    }

    #[test]
    fn a_set_yields_its_rules_in_order() {
        let set = RuleSet::only(63) | RuleSet::only(5);
        assert_eq!(set.first(), Slot::of_position(5));
        assert_eq!(set.without_first().first(), Slot::of_position(63));
        assert!(set.without_first().without_first().is_empty());
    }
}
