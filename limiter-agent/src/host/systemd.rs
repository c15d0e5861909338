//! Telling systemd how things stand. Without systemd, none of this does anything.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use sd_notify::NotifyState;

pub fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        log::warn!("cannot notify systemd: {error}");
    }
}

pub fn reloading() {
    let now = NotifyState::monotonic_usec_now();
    notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
}

/// systemd restarts an agent that is silent for `limit`. This runs on the thread that serves metrics
/// and commands, so it falls silent if that thread hangs.
pub async fn feed_watchdog(limit: Duration) -> Result<Infallible> {
    loop {
        notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(limit / 3).await;
    }
}
