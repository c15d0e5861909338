//! The kernel's clocks, or the simulation's.

use aya_ebpf::helpers::{bpf_ktime_get_ns, generated::bpf_jiffies64};
use limiter_common::time::Moment;

use super::{maps, policy::settings};

#[inline(always)]
pub fn now() -> Moment {
    if settings().simulated {
        return maps::simulation().map_or(Moment(0), |simulation| simulation.now);
    }
    // SAFETY: the helper takes no arguments.
    Moment::from_nanos(unsafe { bpf_ktime_get_ns() })
}

/// The verifier turns this helper into a single load.
#[inline(always)]
pub fn jiffies() -> u64 {
    if settings().simulated {
        return now().0.checked_div(settings().jiffy.0).unwrap_or(0);
    }
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_jiffies64() }
}
