//! The clock that the kernel programs read.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use limiter_common::{simulation::Simulation, time::Moment};
use nix::time::{ClockId, clock_gettime};
use rustix::thread::{MembarrierCommand, membarrier};

use super::sys::Mapped;

#[derive(Clone)]
pub enum Clock {
    Monotonic,
    Simulated(Arc<Mapped<Simulation<AtomicU64>>>),
}

impl Clock {
    pub fn now(&self) -> Moment {
        match self {
            Self::Monotonic => now(),
            Self::Simulated(simulation) => Moment(simulation.now.load(Relaxed)),
        }
    }

    /// Simulated programs run only when their caller runs them.
    pub fn wait_for_programs(&self) {
        if let Self::Monotonic = self {
            wait_for_running_programs();
        }
    }
}

/// The kernel's monotonic clock.
pub fn now() -> Moment {
    let uptime = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has this clock");
    Moment::from_nanos(Duration::from(uptime).as_nanos() as u64)
}

/// Waits out an RCU grace period, which no run of a network program outlasts.
pub fn wait_for_running_programs() {
    // Kernels with tickless CPUs refuse the call.
    if membarrier(MembarrierCommand::Global).is_err() {
        std::thread::sleep(Duration::from_millis(50));
    }
}
