//! Time in sixteenths of a nanosecond, which is fine enough to price a byte at 100 Gbit/s.

use core::{
    ops::{Add, Sub},
    time::Duration,
};

use bytemuck::{Pod, Zeroable};

pub const TICKS_PER_NANOSECOND: u64 = 16;

/// A reading of the kernel's monotonic clock. Good for 18 years of uptime.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(transparent)]
pub struct Moment(pub u64);

/// The time between two moments.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[repr(transparent)]
pub struct Span(pub u64);

impl Moment {
    /// Stands for "no time yet". It is earlier than any reading of the clock.
    pub const UNSET: Self = Self(0);

    /// The moment this long after the clock's zero.
    pub const fn from_nanos(nanoseconds: u64) -> Self {
        Self(nanoseconds.wrapping_mul(TICKS_PER_NANOSECOND))
    }
}

impl Span {
    pub const fn seconds(count: u64) -> Self {
        Self(count * Self::SECOND.0)
    }

    pub const ZERO: Self = Self(0);
    pub const SECOND: Self = Self(1_000_000_000 * TICKS_PER_NANOSECOND);

    /// Nine years. Two of these fit on top of any [`Moment`].
    pub const MAX: Self = Self(9 * 365 * 86_400 * Self::SECOND.0);

    /// Longer durations become [`Span::MAX`].
    pub fn saturating_from(duration: Duration) -> Self {
        let ticks = duration.as_nanos() * u128::from(TICKS_PER_NANOSECOND);
        Self(ticks.min(Self::MAX.0.into()) as u64)
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_nanos(span.0 / TICKS_PER_NANOSECOND)
    }
}

impl Add<Span> for Moment {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.wrapping_add(span.0))
    }
}

impl Sub for Moment {
    type Output = Span;

    /// Zero if `earlier` is in fact later, as another CPU's reading can be.
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}
