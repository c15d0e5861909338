//! Tending the lists of open connections, and saying when they are in trouble.

use std::time::{Duration, Instant};

use limiter_common::counters::Failure;
use tokio::{task::spawn_blocking, time::sleep};

use super::pressure::{Episodes, rest_after};
use crate::daemon::monitor::Monitor;

pub async fn tend(monitor: Monitor) {
    let (mut failing, mut errors, mut took) = (Episodes::default(), 0, Duration::ZERO);
    let mut not_counted = 0;
    loop {
        sleep(rest_after(took)).await;
        if monitor.current.policy().has_caps()
            && let Ok(now) =
                monitor.counters.stats().map(|stats| stats.failures(Failure::NotCounted))
            && now > std::mem::replace(&mut not_counted, now)
        {
            monitor.caps.seed_again();
        }
        let (caps, started) = (monitor.caps.clone(), Instant::now());
        let Ok(outcome) = spawn_blocking(move || caps.tend()).await else { return };
        took = started.elapsed();
        errors += u64::from(outcome.is_err());
        if let (true, Err(error)) = (failing.one_begins(errors), outcome) {
            log::error!(
                "cannot count the open connections, so max_open may miss some; if this goes on, restart the agent: {error:#}"
            );
        }
    }
}
