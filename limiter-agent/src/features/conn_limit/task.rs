//! The task that keeps the counts of open connections right.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use limiter_common::counters::Failure;
use tokio::time::sleep;

use super::ConnLimits;
use crate::{
    datapath::{Counters, Current},
    features::pacing::{Episodes, rest_after},
    host::panics::blocking,
};

/// Calls [`ConnLimits::tend`] about once a second.
pub async fn keep_counting(
    limits: Arc<ConnLimits>,
    current: Current,
    counters: Counters,
) -> Result<Infallible> {
    let (mut failing, mut errors, mut took) = (Episodes::default(), 0, Duration::ZERO);
    let mut not_counted = 0;
    loop {
        sleep(rest_after(took)).await;
        // If the kernel's table had no room for a connection, try again to add it.
        if current.policy().has_caps()
            && let Ok(now) = counters.stats().map(|stats| stats.failures(Failure::NotCounted))
            && now > std::mem::replace(&mut not_counted, now)
        {
            limits.seed_again();
        }
        let (limits, started) = (limits.clone(), Instant::now());
        let outcome = blocking(move || limits.tend()).await;
        took = started.elapsed();
        errors += u64::from(outcome.is_err());
        if let (true, Err(error)) = (failing.one_begins(errors), outcome) {
            log::error!(
                "cannot count the open connections, so max_open may miss some; if this goes on, restart the agent: {error:#}"
            );
        }
    }
}
