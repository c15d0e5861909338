//! Whether Redis is within reach, as the kernel, the log and the reports know it.

use std::time::Duration;

use limiter_common::time::{Moment, Span};
use limiter_policy::{RedisUrl, text::Printable};
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::datapath::{SharedBuckets, now};

/// How long Redis may be silent before rules do what `on_redis_failure` says.
const LEASE: Span = Span(Span::SECOND.0 / 2 * 3);

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Health {
    /// Without its passwords.
    pub url: String,
    pub up: bool,
    /// Why it is down.
    pub error: Option<String>,
    pub disagreements: Vec<String>,
    /// Those that Redis Cluster is moving, whose keys each node limits alone meanwhile.
    pub paused_shards: u64,
    /// Those that ended with the node in step, and with nothing left to report.
    #[serde(skip)]
    pub complete_rounds: u64,
    #[serde(skip)]
    pub reports_sent: u64,
    #[serde(skip)]
    pub reports_skipped: u64,
    #[serde(skip)]
    pub not_learned: u64,
}

#[derive(Default)]
struct State {
    health: Health,
    /// `None` until Redis has first answered.
    lease_ends: Option<Moment>,
    /// The cause that the log last gave for an outage, while that outage lasts.
    logged_outage: Option<String>,
    /// The latest version of the shared rules under which the node has caught up with the fleet, or has failed to.
    synced: Option<u64>,
}

pub struct Status {
    url: RedisUrl,
    buckets: SharedBuckets,
    state: Mutex<State>,
    synced: Condvar,
}

impl Status {
    /// Rules get the benefit of the doubt until the first attempt to reach Redis has ended.
    pub fn new(url: &RedisUrl, buckets: SharedBuckets) -> Self {
        buckets.set_lease(now() + LEASE);
        let health = Health { url: url.to_string(), ..Health::default() };
        let state = State { health, ..State::default() }.into();
        Self { url: url.clone(), buckets, state, synced: Condvar::new() }
    }

    pub fn count(&self, update: impl FnOnce(&mut Health)) {
        update(&mut self.state().health);
    }

    /// So that a node which joins does not call itself ready while it would give out fresh bursts.
    pub fn wait_until_synced(&self, version: u64, longest: Duration) {
        let waited = self.synced.wait_while_for(
            &mut self.state(),
            |state| state.synced < Some(version),
            longest,
        );
        if waited.timed_out() {
            log::warn!(
                "still reading the fleet's buckets; until that is done, a key may get a fresh burst here"
            );
        }
    }

    pub fn health(&self) -> Health {
        let state = self.state();
        let up = state.lease_ends.is_some_and(|end| end > now());
        let error = state.health.error.clone().unwrap_or_else(|| "it does not answer".to_owned());
        Health { up, error: (!up).then_some(error), ..state.health.clone() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn renew_lease(&self) {
        let end = now() + LEASE;
        self.buckets.set_lease(end);
        let mut state = self.state();
        let before = state.lease_ends.replace(end);
        if state.logged_outage.take().is_some() || before.is_none_or(|before| before <= now()) {
            log::info!("Redis is up, at {}", Printable(&state.health.url));
        }
        state.health.error = None;
    }

    /// A connection that is back before the lease ends is no outage.
    pub fn failed(&self, error: &anyhow::Error) {
        let cause = Printable(&self.url.without_passwords(cause_of(error))).to_string();
        let mut state = self.state();
        if state.lease_ends.is_none() && state.synced.is_none() {
            self.buckets.set_lease(Moment::UNSET);
        }
        let is_down = state.lease_ends.is_none_or(|end| end <= now());
        if is_down && state.logged_outage.as_ref() != Some(&cause) {
            log::warn!(
                "Redis is down, so cluster rules follow on_redis_failure: {}: {cause}",
                Printable(&state.health.url)
            );
            state.logged_outage = Some(cause.clone());
        }
        state.health.error = Some(cause);
        drop(state);
        let version = self.buckets.lock().version();
        self.has_synced(version);
    }

    pub fn has_synced(&self, version: u64) {
        if self.state().synced.replace(version) != Some(version) {
            self.synced.notify_all();
        }
    }

    pub fn set_paused_shards(&self, count: u64) {
        match (std::mem::replace(&mut self.state().health.paused_shards, count), count) {
            (0, 1..) => log::warn!(
                "Redis Cluster answers TRYAGAIN for a shard, so each node limits that shard's keys alone; \
                 if this lasts, finish moving its slot, or run `redis-cli --cluster fix`"
            ),
            (1.., 0) => log::info!("every shard in Redis answers again"),
            _ => {}
        }
    }

    pub fn set_disagreements(&self, found: Vec<String>) {
        let known = &mut self.state().health.disagreements;
        found.iter().filter(|&new| !known.contains(new)).for_each(|new| log::warn!("{new}"));
        if found.is_empty() && !known.is_empty() {
            log::info!("the nodes agree on every rule again");
        }
        *known = found;
    }
}

fn cause_of(error: &anyhow::Error) -> String {
    match error.downcast_ref::<redis::RedisError>() {
        Some(error) if error.is_timeout() => "it does not answer".to_owned(),
        // A Redis error gives its own words again as its source.
        _ => {
            let mut causes: Vec<_> = error.chain().map(ToString::to_string).collect();
            causes.dedup();
            causes.join(": ")
        }
    }
}
