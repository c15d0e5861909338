//! The arithmetic of the refusal cache, which answers a repeat refusal from one word.
//!
//! An entry is a keyed 64-bit tag plus the time at which it expires. Taking away the tag and the time
//! now leaves a small number only if the entry is the right one and has not expired. Any other word
//! does so with a chance of [`HORIZON`] in 2^64. The buckets remain the truth: losing an entry costs
//! time and changes no verdict.

use bytemuck::{NoUninit, Zeroable};

use crate::time::{Moment, Span};

/// The entries in one cache line.
pub const WAYS: usize = 8;

/// The most steps of its clock for which an entry lasts.
pub const HORIZON: u64 = 1024;

/// When the CPU that keeps `jiffies` stalls, another takes over after five ticks.
const JIFFIES_LAG: u64 = 6;

/// For shorter waits, so much falls within [`JIFFIES_LAG`] that reading the fine clock is cheaper.
const FEWEST_JIFFIES: u64 = 24;

#[inline(always)]
pub fn entry(tag: u64, expires_at_step: u64) -> u64 {
    tag.wrapping_add(expires_at_step)
}

/// Whether `word` is an entry for `tag` that expires after `step`.
#[inline(always)]
pub fn is_live(word: u64, tag: u64, step: u64) -> bool {
    word.wrapping_sub(entry(tag, step + 1)) < HORIZON
}

/// How much of the cache one CPU uses. A few entries spread over a large table would each cost a TLB
/// miss, so a CPU keeps to the start of it until it is adding entries faster than that can hold.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct WorkingSet {
    /// Zero until the first entry is added.
    pub ways: u32,
    added_this_second: u32,
    second_ends: Moment,
    seen_before: u64,
}

impl WorkingSet {
    const FEW_WAYS: u32 = 1 << 15;
    const CROWD: u32 = Self::FEW_WAYS / 2;

    /// `seen` is how many packets the CPU has had, and `most` the size of the cache.
    #[inline(always)]
    pub fn note_entry(&mut self, now: Moment, seen: u64, most: u32) {
        if now >= self.second_ends {
            if self.ways == 0 || seen - self.seen_before < Self::CROWD.into() {
                self.ways = most.min(Self::FEW_WAYS);
            }
            (self.second_ends, self.seen_before, self.added_this_second) =
                (now + Span::SECOND, seen, 0);
        }
        self.added_this_second += 1;
        if self.added_this_second > Self::CROWD {
            self.ways = most;
        }
    }
}

/// The clock in which a rule's entries are written. Its steps are sized so that the rule's usual
/// wait fills most of the horizon.
#[derive(Clone, Copy, Debug, NoUninit, Zeroable)]
#[repr(C)]
pub struct CacheClock {
    /// Counts `jiffies`, which cost one load, and not the fine clock, which costs a call.
    pub in_jiffies: bool,
    shift: u8,
}

impl CacheClock {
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

    #[inline(always)]
    pub fn start_of(&self, step: u64) -> u64 {
        step << (self.shift & 63)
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
