//! Keeping room in the table of buckets, and saying when any table has too little.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use limiter_common::counters::Failure;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    daemon::monitor::Monitor,
    datapath::{RESIZE_EVERY, Resizer, SWEEP_EVERY, Sweeper},
    features::{
        events::Log,
        pacing::{EPISODE_GAP, Episodes},
    },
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

/// It has a task of its own, so that a long sweep does not hold it up while a crowd fills the table.
pub async fn resize(resizer: Arc<Mutex<Resizer>>, events: Log) -> Result<Infallible> {
    loop {
        sleep(RESIZE_EVERY.into()).await;
        let resizer = resizer.clone();
        match blocking(move || resizer.lock().resize()).await {
            Ok(None) => {}
            Ok(Some(keys)) => {
                events.inform("resized", format!("the table now has room for {keys} keys"))
            }
            Err(error) => {
                events.warn("pressure", format!("cannot resize the table of buckets, so keys may be forgotten early: {error:#}"));
                sleep(EPISODE_GAP).await;
            }
        }
    }
}

pub async fn warn(monitor: Monitor) -> Result<Infallible> {
    let (mut forgetting, mut overflowing) = (Episodes::default(), Episodes::default());
    let (mut unspliced, mut uncounted) = (Episodes::default(), Episodes::default());
    let warn = |message| monitor.events.warn("pressure", message);
    // Losses shortly before the table grows are no reason to warn. So each is judged a poll late.
    let (mut sizes, mut last_losses, mut cured) = ([u64::MAX; 2], [0; 2], [0; 2]);
    loop {
        sleep(POLL).await;
        // The summary logs a failure to read these.
        let Ok(stats) = monitor.counters.stats() else { continue };
        let (max_keys, latest) =
            (stats.keys_max, [stats.failures(Failure::TableFull), stats.refused_overflow]);
        let losses = std::mem::replace(&mut last_losses, latest);
        if sizes.iter().any(|&earlier| earlier < max_keys) {
            (cured, forgetting, overflowing) = (losses, Episodes::default(), Episodes::default());
        }
        sizes = [sizes[1], max_keys];
        if forgetting.one_begins(losses[0] - cured[0]) {
            warn(format!(
                "the table of {max_keys} keys is full: busy sources stay limited, but those that send little are \
                 forgotten early. Set new_key_rate, or raise max_keys"
            ));
        }
        if overflowing.one_begins(losses[1] - cured[1]) {
            warn(format!(
                "refused keys alone overflow the table of {max_keys}, so further ones may get a fresh \
                 burst. Raise max_keys, or lower ipv4_prefix or ipv6_prefix"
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
