//! The keys in Redis that one call of a script may touch, and the calls themselves.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use limiter_common::{meter::SLACK, time::Moment};
use redis::{ConnectionLike, Script};

use super::{
    clock::{Clock, Microseconds},
    pause::Pause,
    report::{SyncKind, SyncReport},
};
use crate::datapath::{BucketName, now};

/// In every key. A release that stores anything differently must change it.
const LAYOUT: &str = "v1";
const NAME_LENGTH: usize = 2 * size_of::<BucketName>();
/// The journal keeps five seconds, so a reader that is further behind may have missed something.
const MOST_LAG: Microseconds = Microseconds(4e6);

/// Lua can pass at most 8,000 keys to one command.
pub const KEYS_PER_CALL: usize = 2000;

macro_rules! script {
    ($file:literal) => {
        LazyLock::new(|| Script::new(concat!(include_str!("bucket.lua"), include_str!($file))))
    };
}
static SYNC: LazyLock<Script> = script!("sync.lua");
static SCAN: LazyLock<Script> = script!("scan.lua");
static READ: LazyLock<Script> = script!("read.lua");
static COMPARE: LazyLock<Script> = script!("compare.lua");

/// The fleet's bucket.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct FleetBucket {
    pub full_at: Microseconds,
    pub count: f64,
    pub penalty_ends: Microseconds,
    pub refilled: Microseconds,
}

pub type FleetBuckets = Vec<(BucketName, FleetBucket)>;

pub struct Answer {
    /// Of the buckets that were reported.
    pub reported: FleetBuckets,
    pub announced: FleetBuckets,
    pub read_to: Microseconds,
    /// Redis has lost something, or this node has missed something.
    pub is_out_of_step: bool,
}

pub struct Shard {
    root: String,
    node: String,
    /// Kept until Redis has answered, and then sent again under the same number.
    pub unanswered: Vec<(BucketName, SyncReport)>,
    batches_answered: u64,
    /// Redis may or may not have counted the last batch, even an empty one.
    in_doubt: bool,
    /// The last entry read from the journal, and until when there was no other.
    place: Option<(String, Microseconds)>,
    /// Each server of a Redis Cluster has its own.
    clock: Option<Clock>,
    /// Every refill up to this time has been carried out here.
    pub heard: Microseconds,
    pub pause: Pause,
}

impl Shard {
    pub fn new(prefix: &str, index: usize) -> Self {
        Self {
            root: format!("{prefix}:{LAYOUT}:{{{index}}}:"),
            node: format!("{:016x}", fastrand::u64(..)),
            unanswered: Vec::new(),
            batches_answered: 0,
            in_doubt: false,
            place: None,
            clock: None,
            heard: Microseconds::default(),
            pause: Pause::default(),
        }
    }

    pub fn clock(&self) -> Option<Clock> {
        self.clock
    }

    /// Whether it can take a new batch. One that is sent again must be the same batch.
    pub fn is_free(&self) -> bool {
        self.unanswered.is_empty() && !self.in_doubt
    }

    pub fn holds_up_a_refill(&self) -> bool {
        let mut waiting =
            self.unanswered.iter().map(|(_, report)| report).chain(self.pause.deferred());
        self.pause.is_on() && waiting.any(|report| report.kind == SyncKind::Refill)
    }

    /// The next exchange skips what is in the journal by then.
    pub fn skip_journal(&mut self) {
        self.place = None;
    }

    /// Another server may answer now, with another clock.
    pub fn reconnected(&mut self) {
        (self.clock, self.place) = (None, None);
    }

    /// Sends the unanswered reports. A `heartbeat` writes even if there are none, which shows that
    /// Redis can be written to and still has what it was told.
    pub fn exchange(&mut self, redis: &mut dyn ConnectionLike, heartbeat: bool) -> Result<Answer> {
        if self.clock.is_none() {
            self.call_sync(redis, 0, &[])?;
        }
        if self.is_free() && !heartbeat {
            return self.call_sync(redis, 0, &[]);
        }
        let reports = std::mem::take(&mut self.unanswered);
        let answer = self.call_sync(redis, self.batches_answered + 1, &reports);
        self.in_doubt = answer.is_err();
        match answer {
            Ok(_) => self.batches_answered += 1,
            Err(_) => self.unanswered = reports,
        }
        answer
    }

    fn call_sync(
        &mut self,
        redis: &mut dyn ConnectionLike,
        batch: u64,
        reports: &[(BucketName, SyncReport)],
    ) -> Result<Answer> {
        let mut call = SYNC.key(self.key("journal"));
        call.key(self.key(&format!("node:{}", self.node)));
        let (mut records, started) = (Vec::new(), now());
        for (name, report) in reports {
            call.key(format!("{}b:{}", self.root, hex::encode(bytemuck::bytes_of(name))));
            records.push(record(
                report,
                self.clock.context("Redis's clock was not read")?,
                started,
            ));
        }
        let place = self.place.as_ref().map_or("", |(place, _)| place);
        call.arg(&self.node).arg(batch).arg(place).arg(bytemuck::cast_slice::<_, u8>(&records));
        let asked = now();
        let (time, read_to, forgot, place, reported, announced): (
            u64,
            u64,
            bool,
            _,
            Vec<u8>,
            Vec<u8>,
        ) = call.invoke(redis)?;
        let reading = Clock { time: Microseconds(time as f64), asked, answered: now() };
        let clock_was_set = self.clock.get_or_insert(reading).correct(reading);
        let read_to = Microseconds(read_to as f64);
        let before = self.place.replace((place, read_to));
        let lagged = before.is_some_and(|(_, read_to)| reading.time.0 - read_to.0 > MOST_LAG.0);
        ensure!(reported.len() == reports.len() * size_of::<FleetBucket>(), "a malformed answer");
        let reported = reported.chunks(size_of::<FleetBucket>()).map(bytemuck::pod_read_unaligned);
        Ok(Answer {
            reported: reports.iter().map(|(name, _)| *name).zip(reported).collect(),
            announced: named_buckets(&announced),
            read_to,
            is_out_of_step: forgot || lagged || clock_was_set,
        })
    }

    /// A page of the shard's buckets, and the cursor of the next page if there is one.
    pub fn scan(
        &self,
        redis: &mut dyn ConnectionLike,
        cursor: u64,
    ) -> Result<(FleetBuckets, Option<u64>)> {
        let escaped: String = self.root.chars().flat_map(|character| ['\\', character]).collect();
        let mut call = SCAN.key(self.key("journal"));
        let (next, mut keys): (u64, Vec<Vec<u8>>) =
            call.arg(cursor).arg(escaped + "b:*").invoke(redis)?;
        keys.retain(|key| key.len() == self.key("b:").len() + NAME_LENGTH);
        let mut found = Vec::new();
        // A script may touch only the keys that it is given, so reading them takes another.
        for keys in keys.chunks(KEYS_PER_CALL) {
            found.extend(named_buckets(&READ.key(keys).invoke::<Vec<u8>>(redis)?));
        }
        Ok((found, (next != 0).then_some(next)))
    }

    /// Publishes `own` rules, and returns all that were published since the first call with `since`.
    pub fn compare(
        &self,
        redis: &mut dyn ConnectionLike,
        own: &[String],
        since: &mut u64,
    ) -> Result<Vec<String>> {
        let rules;
        (*since, rules) = COMPARE.key(self.key("rules")).arg(*since).arg(own).invoke(redis)?;
        Ok(rules)
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.root)
    }
}

/// The fields that `sync.lua` unpacks.
fn record(report: &SyncReport, clock: Clock, now: Moment) -> [f64; 9] {
    let meter = &report.meter;
    let [depth, tolerance, slack, cost] =
        [report.depth(), meter.tolerance(), SLACK, report.cost(now)]
            .map(|span| Microseconds::from(span).0);
    let [start, full_at, penalty_ends] = [report.start(now), report.full_at, report.penalty_ends]
        .map(|moment| clock.to_redis(moment).0);
    let penalty_ends = if report.penalty_ends > now { penalty_ends } else { 0.0 };
    let (kind, heard) = (f64::from(report.kind as u8), report.heard.0);
    if meter.is_window() {
        let (units, count) = (report.units.min(report.count) as f64, report.count as f64);
        [kind, start, units, full_at, count, penalty_ends, heard, depth, tolerance]
    } else {
        // Reports arrive out of order. Dating each back keeps a late one from being charged for it.
        [kind, start - slack, cost, full_at - slack, 0.0, penalty_ends, heard, depth, 0.0]
    }
}

fn named_buckets(bytes: &[u8]) -> FleetBuckets {
    let entries = bytes.chunks_exact(NAME_LENGTH + size_of::<FleetBucket>()).filter_map(|entry| {
        let ((digits, fleet), mut name) = (entry.split_at(NAME_LENGTH), BucketName::zeroed());
        hex::decode_to_slice(digits, bytemuck::bytes_of_mut(&mut name)).ok()?;
        Some((name, bytemuck::pod_read_unaligned(fleet)))
    });
    entries.collect()
}
