//! Telling the event log when each key begins and stops being refused.
//!
//! The agent reads the kernel's tables of the most refused keys twice a second, so this adds no work
//! for a packet. In a flood it names only the most refused keys, up to an allowance of events that
//! refills like a token bucket. One `left_out` event sums up the other keys.

use limiter_common::heavy::HeavyTable;
use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use limiter_common::state::Key;
use limiter_policy::text::{self, counted, listed, quoted};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{Event, Log, Stream};
use crate::{
    datapath::{Buckets, Counters},
    host::panics::blocking,
};

const TICK: Duration = Duration::from_millis(500);
/// A key has stopped once it has not been refused for this long.
const QUIET: SignedDuration = SignedDuration::from_secs(5);
/// How often a flood's remainder is summed up, and how soon after it has ended.
const SUMMARY_EVERY: SignedDuration = SignedDuration::from_secs(10);
const SUMMARY_AFTER: SignedDuration = SignedDuration::from_secs(1);
/// A long episode gets an event this often, so that a crash loses little of it.
const PROGRESS_EVERY: SignedDuration = SignedDuration::from_secs(60);
/// The allowance is full after this many ticks. Half of it is only for keys with [`HEAVY`] refusals.
const REFILL_TICKS: f64 = 400.0;
const HEAVY: u64 = 10;

/// A period in which one rule keeps refusing one key.
struct Episode {
    rule: String,
    key: String,
    is_dry_run: bool,
    has_penalty: bool,
    since: Timestamp,
    last: Timestamp,
    packets: u64,
    /// When an event last named this key. `None` if none has.
    told: Option<Timestamp>,
    penalty_ends: Timestamp,
}

impl Episode {
    fn event(&self, name: &str, what: &str) -> Event {
        let dry_run = if self.is_dry_run { " (a dry run)" } else { "" };
        Event {
            rule: Some(self.rule.clone()),
            key: Some(self.key.clone()),
            since: Some(self.since),
            packets: Some(self.packets),
            ..Event::new(name, format!("{}: rule {} {what}{dry_run}", self.key, quoted(&self.rule)))
        }
    }

    fn totals(&self) -> String {
        let seconds = self.last.duration_since(self.since).as_secs().max(1) as u64;
        format!(
            "{} in {}",
            counted(self.packets, "packet"),
            text::duration(Duration::from_secs(seconds))
        )
    }
}

/// The refusals that no event has named, since the last summary.
struct Remainder {
    since: Timestamp,
    last: Timestamp,
    /// By rule.
    packets: BTreeMap<String, i64>,
    named_keys: u64,
}

pub struct Recorder {
    counters: Counters,
    buckets: Buckets,
    events: Log,
    by_rule: BTreeMap<String, u64>,
    by_key: HashMap<Key, u64>,
    episodes: HashMap<Key, Episode>,
    remainder: Option<Remainder>,
    allowance: f64,
    most_allowance: f64,
}

pub async fn record(recorder: Arc<Mutex<Recorder>>) -> Result<Infallible> {
    loop {
        sleep(TICK).await;
        let recorder = recorder.clone();
        // The summary logs a failure to read the counters.
        blocking(move || recorder.lock().tick(false)).await.ok();
    }
}

impl Recorder {
    pub fn new(counters: Counters, buckets: Buckets, events: Log) -> Self {
        // One burst of events takes an eighth of a small log.
        let allowance = (events.share(Stream::Refusals) / 4096).min(200) as f64;
        let (by_rule, by_key, episodes, remainder) = Default::default();
        Self {
            counters,
            buckets,
            events,
            by_rule,
            by_key,
            episodes,
            remainder,
            allowance,
            most_allowance: allowance,
        }
    }

    /// Writes the events that are due. At a stop, pass `is_last` to end every episode.
    pub fn tick(&mut self, is_last: bool) -> Result<()> {
        if self.most_allowance == 0.0 {
            return Ok(());
        }
        let now = super::now();
        self.allowance =
            self.most_allowance.min(self.allowance + self.most_allowance / REFILL_TICKS);
        if self.count_by_rule(now)? {
            self.count_by_key(now)?;
        }
        self.tell(now)?;
        let ended =
            self.episodes.extract_if(|_, it| is_last || now.duration_since(it.last) >= QUIET);
        let mut ended: Vec<_> = ended.map(|(_, it)| it).filter(|it| it.told.is_some()).collect();
        ended.sort_by_key(|episode| episode.packets);
        for episode in ended {
            let event = episode.event(
                "refusal_ended",
                &format!("stopped refusing it, after {}", episode.totals()),
            );
            self.events.add(Stream::Refusals, Event { until: Some(episode.last), ..event });
        }
        let is_due = |it: &mut Remainder| {
            is_last
                || now.duration_since(it.since) >= SUMMARY_EVERY
                || now.duration_since(it.last) >= SUMMARY_AFTER
        };
        self.remainder.take_if(is_due).map_or(Ok(()), |remainder| self.sum_up(remainder))
    }

    /// False if nothing has been refused.
    fn count_by_rule(&mut self, now: Timestamp) -> Result<bool> {
        let totals = self.counters.stats()?.rules.into_iter();
        let totals: BTreeMap<_, _> =
            totals.map(|rule| (rule.name.clone(), rule.refused())).collect();
        let before = std::mem::replace(&mut self.by_rule, totals);
        let mut is_refusing = false;
        for (rule, total) in &self.by_rule {
            let more = total.saturating_sub(before.get(rule).copied().unwrap_or(0));
            if more > 0 {
                let fresh =
                    || Remainder { since: now, last: now, packets: BTreeMap::new(), named_keys: 0 };
                let remainder = self.remainder.get_or_insert_with(fresh);
                *remainder.packets.entry(rule.clone()).or_default() += more as i64;
                (remainder.last, is_refusing) = (now, true);
            }
        }
        Ok(is_refusing)
    }

    fn count_by_key(&mut self, now: Timestamp) -> Result<()> {
        let heaviest = self.counters.heaviest(HeavyTable::Refused)?;
        let before = std::mem::replace(&mut self.by_key, heaviest.keys.iter().copied().collect());
        for &(key, total) in &heaviest.keys {
            let more = total.saturating_sub(before.get(&key).copied().unwrap_or(0));
            let Some(rule) = heaviest.rule(&key).filter(|_| more > 0) else { continue };
            let episode = self.episodes.entry(key).or_insert_with(|| Episode {
                rule: rule.name.clone(),
                key: heaviest.label(rule, &key),
                is_dry_run: rule.dry_run,
                has_penalty: rule.penalty.is_some(),
                since: now,
                last: now,
                packets: 0,
                told: None,
                penalty_ends: now,
            });
            (episode.last, episode.packets) = (now, episode.packets + more);
            if let (Some(remainder), Some(_)) = (&mut self.remainder, episode.told) {
                *remainder.packets.entry(episode.rule.clone()).or_default() -= more as i64;
            }
        }
        Ok(())
    }

    fn tell(&mut self, now: Timestamp) -> Result<()> {
        let mut active: Vec<_> =
            self.episodes.iter_mut().filter(|(_, it)| it.last == now).collect();
        active.sort_by_key(|(_, episode)| Reverse(episode.packets));
        for (key, episode) in active {
            let kept_back = if episode.packets < HEAVY { self.most_allowance / 2.0 } else { 0.0 };
            let mut add = |event: &dyn Fn() -> Event| {
                let has_room = self.allowance >= kept_back + 1.0;
                if has_room {
                    self.allowance -= 1.0;
                    self.events.add(Stream::Refusals, event());
                }
                has_room
            };
            let is_told = match episode.told {
                None => add(&|| episode.event("refusal_began", "began to refuse it")),
                Some(told) if now.duration_since(told) < PROGRESS_EVERY => false,
                Some(_) => add(&|| {
                    episode.event(
                        "refusal_goes_on",
                        &format!("still refuses it, after {}", episode.totals()),
                    )
                }),
            };
            if is_told
                && episode.told.replace(now).is_none()
                && let Some(remainder) = &mut self.remainder
            {
                *remainder.packets.entry(episode.rule.clone()).or_default() -=
                    episode.packets as i64;
                remainder.named_keys += 1;
            }
            if episode.has_penalty && episode.told.is_some() && episode.penalty_ends <= now {
                let left = self.buckets.penalty_left(*key)?;
                let what = format!(
                    "put it under a penalty, with {} left",
                    text::seconds(left.as_secs_f64())
                );
                let until = now + Duration::from_millis(left.as_millis() as u64);
                if !left.is_zero()
                    && add(&|| Event { until: Some(until), ..episode.event("penalty", &what) })
                {
                    episode.penalty_ends = until + TICK / 10;
                }
            }
        }
        Ok(())
    }

    fn sum_up(&mut self, mut remainder: Remainder) -> Result<()> {
        let outsiders = self.counters.take_outsiders()?;
        remainder.packets.retain(|_, packets| *packets > 0);
        let packets = remainder.packets.values().sum::<i64>() as u64;
        if packets == 0 {
            return Ok(());
        }
        let unnamed =
            self.episodes.values().filter(|it| it.told.is_none() && it.last >= remainder.since);
        let keys = outsiders
            .saturating_sub(remainder.named_keys)
            .max(unnamed.count() as u64)
            .clamp(1, packets);
        let rules: Vec<_> = remainder.packets.into_keys().collect();
        let message = format!(
            "left out about {}, of which {} refused {}",
            counted(keys, "lighter key"),
            listed(rules.iter().map(|rule| format!("rule {}", quoted(rule))), "and"),
            counted(packets, "packet")
        );
        let event = Event {
            rule: rules.first().filter(|_| rules.len() == 1).cloned(),
            since: Some(remainder.since),
            until: Some(remainder.last),
            packets: Some(packets),
            left_out: Some(keys),
            ..Event::new("left_out", message)
        };
        self.events.add(Stream::Refusals, event);
        Ok(())
    }
}
