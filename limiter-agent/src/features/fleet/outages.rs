//! The task that writes an event when Redis goes down, and when it comes back.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use tokio::time::sleep;

use super::Fleet;
use crate::features::events::Log;

const POLL: Duration = Duration::from_millis(200);

pub async fn record_outages(fleet: Fleet, events: Log) -> Result<Infallible> {
    let mut was_up = true;
    loop {
        let redis = fleet.health();
        match (std::mem::replace(&mut was_up, redis.up), redis.error) {
            (true, Some(cause)) => events.note("redis_down", format!("Redis is down: {cause}")),
            (false, None) => events.note("redis_up", "Redis is up again"),
            _ => {}
        }
        sleep(POLL).await;
    }
}
