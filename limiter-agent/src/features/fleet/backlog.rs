//! The reports that wait to be sent: one for each bucket, and a bounded number in all.

use std::collections::{HashMap, VecDeque, hash_map::Entry};

use limiter_common::time::{Moment, Span};

use super::report::SyncReport;
use crate::datapath::{BucketName, Digest};

const MOST_REPORTS: usize = 1 << 17;
const MOST_STRANGERS: usize = MOST_REPORTS / 2;

/// A stranger is a key that has sent one packet, as forged sources do. Strangers go last, and may be
/// left out: the report of a second packet covers the first.
pub struct Backlog {
    reports: HashMap<BucketName, SyncReport>,
    regulars: VecDeque<BucketName>,
    strangers: VecDeque<BucketName>,
    /// How many strangers of one rule the fleet is asked to remember at a time.
    stranger_quota: u64,
    /// Each rule's quota is a token bucket, and this is when it is full again.
    quota_full_at: HashMap<Digest, Moment>,
}

impl Backlog {
    pub fn new(max_keys: u32) -> Self {
        Self {
            reports: HashMap::new(),
            regulars: VecDeque::new(),
            strangers: VecDeque::new(),
            stranger_quota: u64::from(max_keys).div_ceil(2),
            quota_full_at: HashMap::new(),
        }
    }

    pub fn room(&self) -> usize {
        MOST_REPORTS.saturating_sub(self.reports.len().max(self.regulars.len()))
    }

    pub fn is_empty(&self) -> bool {
        self.reports.is_empty()
    }

    pub fn regulars(&self) -> usize {
        self.regulars.len()
    }

    pub fn add(&mut self, name: BucketName, report: SyncReport) {
        self.reports.entry(name).and_modify(|earlier| earlier.absorb(report)).or_insert(report);
        self.regulars.push_back(name);
    }

    /// For a report that was taken and could not be sent.
    pub fn put_back(&mut self, name: BucketName, mut report: SyncReport) {
        self.reports.remove(&name).into_iter().for_each(|later| report.absorb(later));
        self.add_first(name, report);
    }

    pub fn add_first(&mut self, name: BucketName, report: SyncReport) {
        self.add(name, report);
        self.regulars.rotate_right(1);
    }

    /// Returns whether the report is kept.
    pub fn add_stranger(&mut self, name: BucketName, report: SyncReport, now: Moment) -> bool {
        let lifetime = report.full_at - report.since;
        let full_at = self.quota_full_at.entry(name.digest).or_insert(now);
        if self.strangers.len() >= MOST_STRANGERS || *full_at >= now + lifetime {
            return false;
        }
        *full_at = (*full_at).max(now) + Span(lifetime.0 / self.stranger_quota);
        match self.reports.entry(name) {
            Entry::Occupied(mut earlier) => earlier.get_mut().absorb(report),
            Entry::Vacant(place) => drop(place.insert(report)),
        }
        self.strangers.push_back(name);
        true
    }

    /// Up to `most` reports, of which at most half are of strangers.
    pub fn take(&mut self, most: usize) -> Vec<(BucketName, SyncReport)> {
        let mut batch = Vec::new();
        for (queue, share) in [(&mut self.regulars, most), (&mut self.strangers, most / 2)] {
            let share = share.min(most - batch.len());
            let names = std::iter::from_fn(|| queue.pop_front());
            batch.extend(names.filter_map(|name| self.reports.remove_entry(&name)).take(share));
        }
        if self.reports.is_empty() && self.reports.capacity() > 4 * most {
            // A flood is over, so its memory can go.
            (self.reports, self.regulars, self.strangers) = Default::default();
        }
        batch
    }
}
