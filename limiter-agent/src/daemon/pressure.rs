//! Keeping room in the table of buckets, and saying when any table has too little.

use std::time::{Duration, Instant};

use limiter_common::counters::Failure;
use tokio::{task::spawn_blocking, time::sleep};

use crate::{
    daemon::monitor::Monitor,
    datapath::{SWEEP_EVERY, Sweeper},
};

/// Pressure that comes back after this long is logged again.
const EPISODE_GAP: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(500);

pub async fn relieve(mut sweeper: Sweeper) {
    loop {
        sleep(SWEEP_EVERY.into()).await;
        let sweeping = spawn_blocking(move || (sweeper.sweep(), sweeper));
        let Ok((outcome, back)) = sweeping.await else { return };
        sweeper = back;
        if let Err(error) = outcome {
            log::error!(
                "cannot make room in the table of buckets, so new keys may be forgotten early; if this goes on, restart the agent: {error:#}"
            );
            sleep(EPISODE_GAP).await;
        }
    }
}

/// Between the rounds of a task that is due every second, so that it takes at most a tenth of a CPU.
pub fn rest_after(work: Duration) -> Duration {
    Duration::from_secs(1).max(work * 9)
}

#[derive(Default)]
pub struct Episodes {
    count: u64,
    last_rose: Option<Instant>,
}

impl Episodes {
    pub fn one_begins(&mut self, count: u64) -> bool {
        count > std::mem::replace(&mut self.count, count)
            && self.last_rose.replace(Instant::now()).is_none_or(|at| at.elapsed() > EPISODE_GAP)
    }
}

pub async fn warn(monitor: Monitor) {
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
                monitor.caps.capacity().unwrap_or_default()
            ));
        }
    }
}
