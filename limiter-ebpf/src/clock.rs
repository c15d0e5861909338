//! The kernel's clocks, or the simulation's.

use aya_ebpf::{macros::map, maps::Array};
use limiter_common::{simulation::Simulation, time::Moment};

use crate::{
    policy::settings,
    raw::{atomic::Word, clock, maps::MAPPABLE},
};

#[map]
static SIMULATION: Array<Simulation<Word>> = Array::with_max_entries(1, MAPPABLE);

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
