//! Keeping room in the table of buckets, and saying when any table has too little.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use limiter_common::counters::Failure;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    daemon::monitor::Monitor,
    datapath::{SWEEP_EVERY, Sweeper},
    features::pacing::{EPISODE_GAP, Episodes},
    host::panics::blocking,
};

const POLL: Duration = Duration::from_millis(500);

pub async fn relieve(sweeper: Arc<Mutex<Sweeper>>) -> Result<Infallible> {
    loop {
        sleep(SWEEP_EVERY.into()).await;
        let sweeper = sweeper.clone();
        if let Err(error) = blocking(move || sweeper.lock().sweep()).await {
            log::error!(
                "cannot make room in the table of buckets, so new keys may be forgotten early; if this goes on, restart the agent: {error:#}"
            );
            sleep(EPISODE_GAP).await;
        }
    }
}

pub async fn warn(monitor: Monitor) -> Result<Infallible> {
    let (mut forgetting, mut overflowing) = (Episodes::default(), Episodes::default());
    let (mut unspliced, mut uncounted) = (Episodes::default(), Episodes::default());
    let (max_keys, warn) = (monitor.max_keys, |message| monitor.events.warn("pressure", message));
    loop {
        sleep(POLL).await;
        // The summary logs a failure to read these.
        let Ok(stats) = monitor.counters.stats() else { continue };
        if forgetting.one_begins(stats.failures(Failure::TableFull)) {
            warn(format!(
                "the table of {max_keys} keys is full: busy sources stay limited, but light ones are \
                 forgotten early. Set new_key_rate, or raise max_keys"
            ));
        }
        if overflowing.one_begins(stats.refused_overflow) {
            warn(format!(
                "refused keys alone overflow the table of {max_keys}, so further ones may get a fresh \
                 burst. Raise max_keys, or key by a shorter prefix"
            ));
        }
        if unspliced.one_begins(stats.failures(Failure::SplicesFull)) {
            warn(String::from(
                "the table of spliced connections is full, so new ones are refused. Raise max_keys; \
                 with a pin, that takes a detach",
            ));
        }
        if uncounted.one_begins(stats.failures(Failure::NotCounted)) {
            warn(format!(
                "the table of {} open connections is full, so max_open leaves new ones out. Raise \
                 max_keys; with a pin, that takes a detach",
                monitor.conn_limits.capacity().unwrap_or_default()
            ));
        }
    }
}
