//! Watching what changes around the agent: the interfaces, the ways that traffic takes, and Redis.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{task::spawn_blocking, time::sleep};

use crate::daemon::{enforcer::Enforcer, monitor::Monitor};

const POLL: Duration = Duration::from_millis(200);
const AUDIT_EVERY: Duration = Duration::from_secs(2);
/// A look is followed by a rest this many times as long, for hosts with thousands of interfaces or rules.
const REST: u32 = 50;
/// A look that was merely held up must not leave a new interface bare for long.
const LONGEST_POLL: Duration = Duration::from_secs(2);
const LONGEST_AUDIT_REST: Duration = Duration::from_secs(30);

/// Returns when `detach` has ended enforcement.
pub async fn keep_attached(monitor: &Monitor, enforcer: &Arc<Mutex<Enforcer>>) {
    while !monitor.links.were_detached() {
        let enforcer = enforcer.clone();
        let took = spawn_blocking(move || enforcer.lock().repair()).await;
        sleep((took.expect("repairing does not panic") * REST).clamp(POLL, LONGEST_POLL)).await;
    }
}

/// Containers often start after the agent.
pub async fn audit(monitor: Monitor) {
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
        if let Ok(Err(error)) = spawn_blocking(look).await {
            log::debug!("cannot hold the rules against this host: {error:#}");
        }
        took = started.elapsed();
    }
}

pub async fn note_redis(monitor: Monitor) {
    let mut was_up = true;
    while let Some(redis) = monitor.redis() {
        match (std::mem::replace(&mut was_up, redis.up), redis.error) {
            (true, Some(cause)) => {
                monitor.events.note("redis_down", format!("Redis is down: {cause}"))
            }
            (false, None) => monitor.events.note("redis_up", "Redis is up again"),
            _ => {}
        }
        sleep(POLL).await;
    }
}
