//! The task that removes expired bans.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::sleep;

use super::Bans;
use crate::host::panics::{Critical, blocking};

/// The kernel stops applying a ban at its expiry by itself, so this only frees the ban's room. It
/// fails within a second of any panic under the lock.
pub async fn remove_expired(bans: Arc<Critical<Bans>>) -> Result<Infallible> {
    loop {
        sleep(Duration::from_secs(1)).await;
        let bans = bans.clone();
        if let Err(error) = blocking(move || bans.lock().map(|mut bans| bans.tend())).await? {
            log::error!(
                "ended bans drop nothing, but cannot be cleared away; a restart does that: {error:#}"
            );
        }
    }
}
