//! A shard that Redis Cluster is moving answers TRYAGAIN. It waits, and the others go on.

use std::{
    collections::{HashMap, hash_map::Entry},
    time::{Duration, Instant},
};

use anyhow::Result;
use redis::{ErrorKind, RedisError, ServerErrorKind};

use super::report::{SyncKind, SyncReport};
use crate::datapath::BucketName;

const RETRY_AFTER: Duration = Duration::from_millis(200);
const MOST_DEFERRED: usize = 1 << 14;

#[derive(Default)]
pub struct Pause {
    /// When it last said TRYAGAIN, unless it has answered since.
    refused_at: Option<Instant>,
    deferred: HashMap<BucketName, SyncReport>,
    /// Something was left out meanwhile, so the node has to catch up afresh.
    has_missed: bool,
}

/// `None` for TRYAGAIN.
pub fn unless_moving<T>(result: Result<T>) -> Result<Option<T>> {
    let kind = |error: &anyhow::Error| error.downcast_ref().map(RedisError::kind);
    match result {
        Err(error) if kind(&error) == Some(ErrorKind::Server(ServerErrorKind::TryAgain)) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

impl Pause {
    pub fn is_on(&self) -> bool {
        self.refused_at.is_some()
    }

    /// The Redis client spends some tens of milliseconds on each refusal, which would slow every round.
    pub fn is_resting(&self) -> bool {
        self.refused_at.is_some_and(|at| at.elapsed() < RETRY_AFTER)
    }

    pub fn begin(&mut self) {
        self.refused_at = Some(Instant::now());
    }

    pub fn miss(&mut self) {
        self.has_missed = true;
        self.begin();
    }

    pub fn defer(&mut self, name: BucketName, report: SyncReport) {
        let has_room = self.deferred.len() < MOST_DEFERRED || report.kind == SyncKind::Refill;
        match self.deferred.entry(name) {
            Entry::Occupied(mut earlier) => earlier.get_mut().absorb(report),
            Entry::Vacant(place) if has_room => drop(place.insert(report)),
            Entry::Vacant(_) => self.has_missed = true,
        }
    }

    pub fn deferred(&self) -> impl Iterator<Item = &SyncReport> {
        self.deferred.values()
    }

    /// Returns the reports that have waited, and whether anything was left out.
    pub fn end(&mut self) -> (HashMap<BucketName, SyncReport>, bool) {
        let Self { deferred, has_missed, .. } = std::mem::take(self);
        (deferred, has_missed)
    }
}
