//! The thread that syncs: it connects to Redis, runs sessions, and connects again when one fails.

use std::{
    convert::Infallible,
    sync::{Arc, mpsc::Receiver},
    thread,
    time::Duration,
};

use anyhow::Result;
use limiter_policy::RedisUrl;

use super::{
    collector::Collector,
    connection::Connection,
    session::{Request, Session},
    shard::Shard,
    status::Status,
};
use crate::datapath::SharedBuckets;

const RETRY_AFTER: Duration = Duration::from_millis(200);
const SHARDS_IN_A_CLUSTER: usize = 8;

pub struct Syncer {
    url: RedisUrl,
    prefix: String,
    buckets: SharedBuckets,
    status: Arc<Status>,
    requests: Receiver<Request>,
    shards: Vec<Shard>,
    collector: Collector,
}

impl Syncer {
    pub(super) fn new(
        url: &RedisUrl,
        prefix: &str,
        buckets: SharedBuckets,
        max_keys: u32,
        status: Arc<Status>,
        requests: Receiver<Request>,
    ) -> Result<Self> {
        let (url, prefix, collector) =
            (url.clone(), prefix.to_owned(), Collector::new(&buckets, max_keys)?);
        Ok(Self { url, prefix, buckets, status, requests, shards: Vec::new(), collector })
    }

    pub fn run(&mut self) -> ! {
        loop {
            let Err(error) = self.sync_until_failure();
            self.status.failed(&error);
            self.requests.try_iter().for_each(drop);
            thread::sleep(RETRY_AFTER);
            self.collector.discard_dirty_keys();
        }
    }

    fn sync_until_failure(&mut self) -> Result<Infallible> {
        let Self { url, prefix, buckets, status, requests, shards, collector } = self;
        let connection = &mut Connection::open(url)?;
        let count = if connection.is_cluster { SHARDS_IN_A_CLUSTER } else { 1 };
        if shards.len() != count {
            *shards = (0..count).map(|index| Shard::new(prefix, index)).collect();
        }
        shards.iter_mut().for_each(Shard::reconnected);
        let mut session = Session { status, buckets, requests, connection, shards, collector };
        loop {
            session.run()?;
        }
    }
}
