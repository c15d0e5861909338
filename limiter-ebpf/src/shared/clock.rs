//! The kernel's clocks, or the simulation's.

use limiter_common::{simulation::Simulation, time::Moment};

use super::{maps::SIMULATION, policy::settings};
use crate::raw::{atomic::Word, clock};

/// `None` in a program that is attached.
#[inline(always)]
pub fn simulation() -> Option<&'static Simulation<Word>> {
    if !settings().simulated {
        return None;
    }
    core::hint::cold_path();
    SIMULATION.get(0)
}

#[inline(always)]
pub fn now() -> Moment {
    match simulation() {
        Some(simulation) => Moment(simulation.now.get()),
        None => Moment::from_nanos(clock::nanoseconds()),
    }
}

/// Cheaper than [`now`], and up to a jiffy behind it.
#[inline(always)]
pub fn coarse_now() -> Moment {
    Moment::from_nanos(clock::coarse_nanoseconds())
}

#[inline(always)]
pub fn jiffies() -> u64 {
    match simulation() {
        Some(simulation) => simulation.now.get().checked_div(settings().jiffy.0).unwrap_or(0),
        None => clock::jiffies(),
    }
}
