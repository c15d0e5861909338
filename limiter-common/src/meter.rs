//! Token buckets and fixed windows, as pure functions of (state, units, now).
//!
//! The bucket is the generic cell rate algorithm (GCRA), whose state is a theoretical arrival time. So a
//! key's whole state is one word: one compare-and-swap charges it, and a refusal leaves it as it is.

use core::time::Duration;

mod merge;

pub use merge::SLACK;

use bytemuck::{Pod, Zeroable};

use crate::time::{Moment, Span, TICKS_PER_NANOSECOND};

/// For a bucket, the moment at which it will be full again. For a window, the moment at which it
/// ends, with the count so far in the low bits.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(transparent)]
pub struct State(pub u64);

impl State {
    /// Nothing spent, under any meter.
    pub const FRESH: Self = Self(0);
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Decision {
    /// `backlog` is how long the tokens spent before this charge take to come back.
    Admit { next: State, backlog: Span },
    /// The same charge is refused at any time before `until`.
    Refuse { until: Moment },
}

/// One limit, in the form that the kernel applies.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[repr(C)]
pub struct Meter {
    /// A bucket's time from empty to full, or a window's length.
    depth: Span,
    /// The time in which one unit comes back. Zero for a window.
    price: Span,
    /// The rest of the price, in 2^-32 ticks.
    price_fraction: u64,
    /// The most units that pass at once.
    capacity: u64,
    /// The bits of a window's state that hold its count. Zero for a bucket.
    count_mask: u64,
}
crate::assert_size!(Meter = 40);

impl Meter {
    /// The most units that one window can count.
    pub const MAX_WINDOW_LIMIT: u64 = 1_000_000_000;

    /// Room in a window's count for racing CPUs to overshoot without touching its end.
    const COUNT_HEADROOM: u64 = 2048;

    /// A bucket for units that are charged one at a time, or `None` if it would take longer than
    /// [`Span::MAX`] to fill. The price is rounded down, so a token is never late.
    pub fn bucket(amount: u64, period: Duration, burst: u64) -> Option<Self> {
        Self::priced(Self::exact_price(amount, period)? >> 32 << 32, burst)
    }

    /// Like [`Meter::bucket`], for bytes: the price keeps its fraction.
    pub fn byte_bucket(amount: u64, period: Duration, burst: u64) -> Option<Self> {
        Self::priced(Self::exact_price(amount, period)?, burst)
    }

    /// Admits `limit` units in a window that opens at the first of them.
    pub fn window(limit: u64, length: Duration) -> Option<Self> {
        let depth = Span::saturating_from(length);
        let fits = (1..=Self::MAX_WINDOW_LIMIT).contains(&limit) && depth < Span::MAX;
        fits.then(|| Self {
            depth,
            capacity: limit,
            count_mask: (limit + Self::COUNT_HEADROOM).next_power_of_two() - 1,
            ..Self::zeroed()
        })
    }

    fn exact_price(amount: u64, period: Duration) -> Option<u128> {
        let ticks = period.as_nanos().checked_mul(u128::from(TICKS_PER_NANOSECOND) << 32)?;
        ticks.checked_div(amount.into())
    }

    fn priced(price: u128, burst: u64) -> Option<Self> {
        let depth = u64::try_from(price.checked_mul(burst.into())? >> 32).ok()?;
        (1..=Span::MAX.0).contains(&depth).then_some(Self {
            depth: Span(depth),
            price: Span((price >> 32) as u64),
            price_fraction: u64::from(price as u32),
            capacity: burst,
            count_mask: 0,
        })
    }

    #[inline(always)]
    pub fn is_window(&self) -> bool {
        self.count_mask != 0
    }

    /// How long an unused key takes to be as good as new.
    #[inline(always)]
    pub fn depth(&self) -> Span {
        self.depth
    }

    #[inline(always)]
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// When a bucket next has `units` and stays at least half full. More than its half needs a full bucket.
    #[inline(always)]
    pub fn spares_half_at(&self, state: State, units: u32) -> Moment {
        let half = self.depth.0 / 2;
        let cost =
            if u64::from(units) > self.capacity { half } else { self.cost(units).0.min(half) };
        Moment((state.0 + cost).saturating_sub(half))
    }

    /// Whether a state written under `other` can be read under this meter.
    pub fn reads_states_of(&self, other: &Self) -> bool {
        self.count_mask == other.count_mask
    }

    /// The longest that a drained key waits for `units`.
    #[inline(always)]
    pub fn longest_wait(&self, units: u32) -> Span {
        if self.is_window() { self.depth } else { self.cost(units) }
    }

    /// The time in which a bucket wins back `units`.
    #[inline(always)]
    pub fn cost(&self, units: u32) -> Span {
        let units = u64::from(units);
        Span(self.price.0.wrapping_mul(units).wrapping_add((self.price_fraction * units) >> 32))
    }

    #[inline(always)]
    pub fn charge(&self, state: State, units: u32, now: Moment) -> Decision {
        if u64::from(units) > self.capacity {
            Decision::Refuse { until: now + self.depth }
        } else if self.is_window() {
            self.charge_window(state, units, now)
        } else {
            self.charge_bucket(state, units, now)
        }
    }

    /// Whether a frame is too large for [`Meter::charge`] only because GRO has merged its packets.
    #[inline(always)]
    pub fn needs_overdraft(&self, units: u32, segments: u32) -> bool {
        u64::from(units) > self.capacity && u64::from(units) <= self.capacity * u64::from(segments)
    }

    /// Charges more than the capacity. Only a key that is as good as new may do so, and it then waits for
    /// as long as the units take to come back. So the rate holds in the long run.
    #[inline(always)]
    pub fn overdraw(&self, state: State, units: u32, now: Moment) -> Decision {
        let until = self.window_of(state).0;
        if now < until {
            return Decision::Refuse { until };
        }
        // In whole depths and a rest, since the product could overflow at the slowest rates.
        let capacity = self.capacity.max(1);
        let (depths, rest) = (u64::from(units) / capacity, u64::from(units) % capacity);
        let most = Span::MAX.0 / self.depth.0.max(1);
        let whole = now + Span(depths.min(most) * self.depth.0);
        let next = match rest {
            _ if !self.is_window() => (whole + self.cost(rest as u32)).0,
            0 => (whole.0 & !self.count_mask) | capacity,
            _ => ((whole + self.depth).0 & !self.count_mask) | capacity,
        };
        Decision::Admit { next: State(next), backlog: Span::ZERO }
    }

    #[inline(always)]
    pub fn admits(&self, state: State, units: u32, now: Moment) -> bool {
        matches!(self.charge(state, units, now), Decision::Admit { .. })
    }

    #[inline(always)]
    fn charge_bucket(&self, state: State, units: u32, now: Moment) -> Decision {
        let start = Moment(state.0).max(now);
        let full_at = start + self.cost(units);
        if full_at > now + self.depth {
            Decision::Refuse { until: Moment(full_at.0 - self.depth.0) }
        } else {
            Decision::Admit { next: State(full_at.0), backlog: start - now }
        }
    }

    #[inline(always)]
    fn charge_window(&self, state: State, units: u32, now: Moment) -> Decision {
        let (end, count) = self.window_of(state);
        let units = u64::from(units);
        let next = if now >= end {
            ((now + self.depth).0 & !self.count_mask) | units
        } else if count + units <= self.capacity {
            state.0 + units
        } else {
            return Decision::Refuse { until: end };
        };
        Decision::Admit { next: State(next), backlog: Span::ZERO }
    }

    #[inline(always)]
    fn window_of(&self, state: State) -> (Moment, u64) {
        (Moment(state.0 & !self.count_mask), state.0 & self.count_mask)
    }

    /// The units that are spent and have not come back yet.
    pub fn spent(&self, state: State, now: Moment) -> f64 {
        let (end, count) = self.window_of(state);
        match self.is_window() {
            true if now < end => count as f64,
            true => 0.0,
            false => (end - now).0 as f64 / self.depth.0 as f64 * self.capacity as f64,
        }
    }

    /// How long until the key is as good as new.
    pub fn time_to_full(&self, state: State, now: Moment) -> Span {
        self.window_of(state).0 - now
    }

    /// What to put in place of a state that `old` left deeper in debt than this meter can go, so
    /// that raising a limit frees its keys. `None` if the state can stay.
    pub fn inherit(&self, old: &Self, state: State, now: Moment) -> Option<State> {
        if self.time_to_full(state, now) <= self.depth {
            return None;
        }
        if self.is_window() {
            let count = self.window_of(state).1;
            return Some(State(((now + self.depth).0 & !self.count_mask) | count));
        }
        let used = (old.spent(state, now) / self.capacity as f64).min(1.0);
        let debt = Span((self.depth.0 as f64 * used) as u64).min(self.depth);
        Some(State((now + debt).0))
    }
}
