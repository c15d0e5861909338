//! One limit across several nodes. Each node decides from its own buckets, and a thread settles them
//! with the fleet's in Redis. docs/cluster.md has the reasoning.

mod agreement;
mod backlog;
mod books;
mod clock;
mod connection;
mod lane;
mod report;
mod session;

use std::{
    convert::Infallible,
    sync::{
        Condvar, Mutex, MutexGuard,
        mpsc::{self, Receiver, Sender, SyncSender},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use limiter_common::{
    command::Target,
    time::{Moment, Span},
};
use serde::{Deserialize, Serialize};

use self::{books::Books, connection::Connection, lane::Lane, session::Session};
use crate::{
    datapath::{Datapath, now},
    policy::RedisUrl,
    text::Printable,
};

/// How long Redis may be silent before rules do what `on_redis_failure` says.
const LEASE: Span = Span(Span::SECOND.0 / 2 * 3);
const RETRY_AFTER: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const LANES_IN_A_CLUSTER: usize = 8;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Health {
    /// Without its passwords.
    pub url: String,
    pub up: bool,
    /// Why it is down.
    pub error: Option<String>,
    pub disagreements: Vec<String>,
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
    /// The node has caught up with the fleet once, or has failed to.
    has_settled: bool,
}

/// Answered when a round that began after it has reached Redis, and dropped if that fails.
struct Request {
    refills: Vec<Target>,
    done: SyncSender<()>,
}

impl Request {
    fn answer(self) {
        // Whoever asked may have stopped waiting.
        self.done.try_send(()).ok();
    }
}

pub struct Fleet {
    url: RedisUrl,
    prefix: String,
    state: Mutex<State>,
    settled: Condvar,
    requests: Sender<Request>,
    inbox: Mutex<Receiver<Request>>,
}

impl Fleet {
    /// Rules get the benefit of the doubt until the first attempt to reach Redis has ended.
    pub fn new(url: &RedisUrl, prefix: &str, datapath: &Datapath) -> Self {
        datapath.set_fleet_lease(now() + LEASE);
        let (requests, inbox) = mpsc::channel();
        let health = Health { url: url.to_string(), ..Health::default() };
        Self {
            url: url.clone(),
            prefix: prefix.to_owned(),
            state: State { health, ..State::default() }.into(),
            settled: Condvar::new(),
            requests,
            inbox: inbox.into(),
        }
    }

    /// The body of the thread. It returns only if it cannot start.
    pub fn settle_for_ever(&self, datapath: &Datapath, max_keys: u32) -> Result<Infallible> {
        datapath.open_accounts();
        let (mut books, mut lanes) = (Books::new(datapath, max_keys)?, Vec::new());
        let requests = self.inbox.lock().unwrap();
        loop {
            let Err(error) = self.settle_until_failure(datapath, &requests, &mut lanes, &mut books);
            self.failed(&error, datapath);
            requests.try_iter().for_each(drop);
            thread::sleep(RETRY_AFTER);
            books.discard_notes();
        }
    }

    fn settle_until_failure(
        &self,
        datapath: &Datapath,
        requests: &Receiver<Request>,
        lanes: &mut Vec<Lane>,
        books: &mut Books,
    ) -> Result<Infallible> {
        let connection = &mut Connection::open(&self.url)?;
        let count = if connection.is_cluster { LANES_IN_A_CLUSTER } else { 1 };
        if lanes.len() != count {
            *lanes = (0..count).map(|index| Lane::new(&self.prefix, index)).collect();
        }
        lanes.iter_mut().try_for_each(|lane| lane.reconnected(&mut *connection.redis))?;
        let mut session = Session { fleet: self, datapath, requests, connection, lanes, books };
        loop {
            session.run()?;
        }
    }

    /// So that a node which joins does not call itself ready while it would give out fresh bursts.
    pub fn wait_until_settled(&self) {
        let waited =
            self.settled.wait_timeout_while(self.state(), LONGEST_WAIT, |state| !state.has_settled);
        if waited.unwrap().1.timed_out() {
            log::warn!(
                "still reading the fleet's buckets; until that is done, a key may get a fresh burst here"
            );
        }
    }

    /// Refills these buckets on every node, and reports whatever is waiting to be reported.
    pub fn refill(&self, refills: Vec<Target>) -> Result<()> {
        ensure!(self.health().up, "Redis is down");
        let (done, answer) = mpsc::sync_channel(1);
        self.requests.send(Request { refills, done }).ok();
        answer.recv_timeout(LONGEST_WAIT).ok().context("Redis did not answer")
    }

    pub fn health(&self) -> Health {
        let state = self.state();
        let up = state.lease_ends.is_some_and(|end| end > now());
        let error = state.health.error.clone().unwrap_or_else(|| "it does not answer".to_owned());
        Health { up, error: (!up).then_some(error), ..state.health.clone() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn renew_lease(&self, datapath: &Datapath) {
        let end = now() + LEASE;
        datapath.set_fleet_lease(end);
        let mut state = self.state();
        let before = state.lease_ends.replace(end);
        if state.logged_outage.take().is_some() || before.is_none_or(|before| before <= now()) {
            log::info!("Redis is up, at {}", Printable(&state.health.url));
        }
        state.health.error = None;
    }

    /// A connection that is back before the lease ends is no outage.
    fn failed(&self, error: &anyhow::Error, datapath: &Datapath) {
        let cause = Printable(&self.url.without_passwords(cause_of(error))).to_string();
        let mut state = self.state();
        if state.lease_ends.is_none() && !state.has_settled {
            datapath.set_fleet_lease(Moment::NEVER);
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
        self.has_settled();
    }

    fn has_settled(&self) {
        if !std::mem::replace(&mut self.state().has_settled, true) {
            self.settled.notify_all();
        }
    }

    fn set_disagreements(&self, found: Vec<String>) {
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
