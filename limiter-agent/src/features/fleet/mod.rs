//! One limit across several nodes. Each node decides from its own buckets, and a thread syncs them
//! with the fleet's in Redis. docs/cluster.md has the reasoning.

mod agreement;
mod backlog;
mod clock;
mod collector;
mod connection;
mod outages;
mod pause;
mod report;
mod session;
mod shard;
mod status;
mod syncer;

use std::{
    sync::{
        Arc,
        mpsc::{self, Sender},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use limiter_common::command::Target;
use limiter_policy::RedisUrl;

pub use self::{outages::record_outages, status::Health};
use self::{session::Request, status::Status, syncer::Syncer};
use crate::datapath::SharedBuckets;

const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// A handle on the thread that syncs.
#[derive(Clone)]
pub struct Fleet {
    status: Arc<Status>,
    buckets: SharedBuckets,
    requests: Sender<Request>,
}

impl Fleet {
    /// The caller runs the [`Syncer`] on a thread of its own.
    pub fn new(
        url: &RedisUrl,
        prefix: &str,
        buckets: SharedBuckets,
        max_keys: u32,
    ) -> Result<(Self, Syncer)> {
        let status = Arc::new(Status::new(url, buckets.clone()));
        let (requests, inbox) = mpsc::channel();
        let syncer = Syncer::new(url, prefix, buckets.clone(), max_keys, status.clone(), inbox)?;
        Ok((Self { status, buckets, requests }, syncer))
    }

    /// Waits, for at most two seconds, until this node has read the fleet's buckets.
    pub fn wait_until_synced(&self) {
        let version = self.buckets.lock().version();
        self.status.wait_until_synced(version, LONGEST_WAIT);
    }

    /// Reports what was spent since the last round.
    pub fn leave(&self) {
        if let Err(error) = self.request(Vec::new()) {
            log::warn!("the fleet may not know what was last spent here: {error:#}");
        }
    }

    /// Refills on every node those of these buckets that are shared.
    pub fn refill(&self, targets: &[Target]) -> Result<()> {
        let is_shared = |target: &Target| self.buckets.lock().owner_of(target).is_some();
        let shared: Vec<_> = targets.iter().copied().filter(is_shared).collect();
        if shared.is_empty() { Ok(()) } else { self.request(shared) }
    }

    fn request(&self, refills: Vec<Target>) -> Result<()> {
        ensure!(self.health().up, "Redis is down");
        let (done, answer) = mpsc::sync_channel(1);
        self.requests.send(Request { refills, done }).ok();
        answer.recv_timeout(LONGEST_WAIT).ok().context("Redis did not answer")
    }

    pub fn health(&self) -> Health {
        self.status.health()
    }
}
