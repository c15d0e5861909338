//! "Refused until" marks, which answer a repeat refusal from one cache line.
//!
//! A mark is one word: a keyed 64-bit tag of the rule, key and charge, plus the time at which the mark
//! ends. Taking away the tag and the time now leaves a small number only if the mark is the right one
//! and has not ended. Any other word does so with a chance of [`HORIZON`] in 2^64. The buckets remain
//! the truth: losing a mark costs time and changes no verdict.

use bytemuck::{NoUninit, Pod, Zeroable};

use crate::{
    state::{Address, Family},
    time::{Moment, Span},
};

pub const WAYS: usize = 8;

/// The most steps of its clock for which a mark lasts.
pub const HORIZON: u64 = 1024;

/// When the CPU that keeps `jiffies` stalls, another takes over after five ticks.
const JIFFIES_LAG: u64 = 6;

/// For shorter waits, so much falls within [`JIFFIES_LAG`] that reading the fine clock is cheaper.
const FEWEST_JIFFIES: u64 = 24;

/// 2^64 divided by the golden ratio: multiplying by it spreads any bits over the high ones.
pub const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Random odd multipliers, chosen at start so that senders cannot aim at a line.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Seeds {
    pub address: [u64; 4],
    pub units: u64,
    pub v6: u64,
}

impl Seeds {
    /// The part of a tag that comes from the address.
    #[inline(always)]
    pub fn tag(&self, Address([first, second]): Address, family: Family) -> u64 {
        // In 32-bit pieces, because differences in the top bits of whole words would cancel.
        let weigh = |word: u64, low: u64, high: u64| {
            u64::from(word as u32).wrapping_mul(low).wrapping_add((word >> 32).wrapping_mul(high))
        };
        let [a, b, c, d] = self.address;
        if family == Family::V4 {
            weigh(first, a, b)
        } else {
            weigh(first, a, b).wrapping_add(weigh(second, c, d)).wrapping_add(self.v6)
        }
    }
}

/// Where a tag belongs in a table of `len` entries. Nearby tags land far apart.
#[inline(always)]
pub fn place(tag: u64, len: u32) -> u32 {
    let mixed = (tag ^ (tag >> 32)).wrapping_mul(SPREAD) >> 32;
    ((mixed * u64::from(len)) >> 32) as u32
}

/// How much of the table one CPU uses. A few marks spread over a large table would each cost a TLB
/// miss, so a CPU keeps to the start of it until it is leaving marks faster than that can hold.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Reach {
    second_ends: Moment,
    seen_before: u64,
    marks_this_second: u64,
    whole_table: u64,
}

impl Reach {
    const FEW_LINES: u32 = 4096;
    const CROWD: u64 = Self::FEW_LINES as u64 * WAYS as u64 / 2;

    #[inline(always)]
    pub fn lines(&self, table_lines: u32) -> u32 {
        if self.whole_table == 0 { table_lines.min(Self::FEW_LINES) } else { table_lines }
    }

    /// `seen` is how many packets the CPU has had.
    #[inline(always)]
    pub fn note_mark(&mut self, now: Moment, seen: u64) {
        if now >= self.second_ends {
            if seen - self.seen_before < Self::CROWD {
                self.whole_table = 0;
            }
            (self.second_ends, self.seen_before, self.marks_this_second) =
                (now + Span::SECOND, seen, 0);
        }
        self.marks_this_second += 1;
        if self.marks_this_second > Self::CROWD {
            self.whole_table = 1;
        }
    }
}

/// The marks of one cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Line(pub [u64; WAYS]);
crate::assert_size!(Line = 64);

#[inline(always)]
pub fn mark(tag: u64, ends_at_step: u64) -> u64 {
    tag.wrapping_add(ends_at_step)
}

/// Whether one of `words` is a mark for `tag` that ends after `step`.
///
/// Without branches, so that the CPU can run on past the answer while the line is being fetched.
#[inline(always)]
pub fn holds(words: impl IntoIterator<Item = u64>, tag: u64, step: u64) -> bool {
    let earliest = mark(tag, step + 1);
    let top_bit_if_near = |word: u64| (word.wrapping_sub(earliest) / HORIZON).wrapping_sub(1);
    words.into_iter().fold(0, |bits, word| bits | top_bit_if_near(word)) >> 63 != 0
}

/// The clock in which a rule's marks are written. Its steps are sized so that the rule's usual wait
/// fills most of the horizon.
#[derive(Clone, Copy, Debug, NoUninit, Zeroable)]
#[repr(C)]
pub struct MarkClock {
    /// Counts `jiffies`, which cost one load, and not the fine clock, which costs a call.
    pub in_jiffies: bool,
    shift: u8,
}

impl MarkClock {
    pub fn for_wait(wait: Span, jiffy: Span) -> Self {
        let in_jiffies = wait.0 / jiffy.0 >= FEWEST_JIFFIES;
        let length = if in_jiffies { wait.0 / jiffy.0 } else { wait.0 };
        Self { in_jiffies, shift: (u64::BITS - (length / HORIZON).leading_zeros()) as u8 }
    }

    /// The step of a reading: `jiffies`, or a [`Moment`]'s ticks.
    #[inline(always)]
    pub fn step(&self, reading: u64) -> u64 {
        reading >> (self.shift & 63)
    }

    /// The last step that surely begins by `until`. `reading` must be taken no later than `now`.
    #[inline(always)]
    pub fn last_step(&self, reading: u64, now: Moment, until: Moment, jiffy: Span) -> u64 {
        let end = if self.in_jiffies {
            let jiffies = (until - now).0.checked_div(jiffy.0).unwrap_or(0);
            reading + jiffies.saturating_sub(JIFFIES_LAG)
        } else {
            until.0
        };
        self.step(end).min(self.step(reading) + HORIZON)
    }
}
