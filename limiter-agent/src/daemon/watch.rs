//! Watching what changes around the agent: the interfaces, and the paths that traffic takes.

use std::{
    convert::Infallible,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{sync::Notify, time::sleep};

use crate::{
    daemon::{enforcer::Enforcer, monitor::Monitor},
    datapath::Links,
    host::panics::{Critical, blocking},
};

const POLL: Duration = Duration::from_millis(200);
const AUDIT_EVERY: Duration = Duration::from_secs(2);
/// A look is followed by a rest this many times as long, for hosts with thousands of interfaces or rules.
const REST: u32 = 50;
/// A look that was merely held up must not leave a new interface bare for long.
const LONGEST_POLL: Duration = Duration::from_millis(1500);
const LONGEST_AUDIT_REST: Duration = Duration::from_secs(30);

/// Attaches to interfaces as they appear, until `detach` ends enforcement. It then notifies `detached`.
/// It fails at its next round after any panic under the enforcer's lock.
pub async fn keep_attached(
    links: Links,
    enforcer: Arc<Critical<Enforcer>>,
    detached: Arc<Notify>,
) -> Result<Infallible> {
    while !links.were_detached() {
        let enforcer = enforcer.clone();
        let took = blocking(move || enforcer.lock().map(|mut it| it.repair())).await?;
        sleep((took * REST).clamp(POLL, LONGEST_POLL)).await;
    }
    detached.notify_one();
    pending().await
}

/// Checks the rules against the host again and again, since containers often start after the agent.
pub async fn audit(monitor: Monitor) -> Result<Infallible> {
    let mut took = Duration::ZERO;
    loop {
        sleep((took * REST).clamp(AUDIT_EVERY, LONGEST_AUDIT_REST)).await;
        let (monitor, started) = (monitor.clone(), Instant::now());
        let look = move || {
            monitor.host().map(|host| {
                monitor.auditor.warn_of_changes(
                    &host,
                    &monitor.current.policy(),
                    monitor.cautions(),
                );
                monitor.look_for_misses(&host)
            })
        };
        if let Err(error) = blocking(look).await {
            log::debug!("cannot check the rules against this host: {error:#}");
        }
        took = started.elapsed();
    }
}
