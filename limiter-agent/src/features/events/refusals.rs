//! Telling the event log when each key begins and stops being refused.
//!
//! The agent reads the kernel's tables of the most refused keys twice a second, so this adds no work
//! for a packet. It names keys up to an allowance of events that refills like a token bucket. In a crowd it
//! names only those that stand out. A `left_out` event counts the others, and a `crowd` event says which
//! networks they are in.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use limiter_common::state::{Key, RuleId};
use limiter_policy::text::{self, counted, listed, quoted};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{Event, Log, Stream, crowd};
use crate::{
    datapath::{Buckets, Counters, Current, Names},
    features::traffic::{CROWD, Traffic},
    host::panics::blocking,
};

const TICK: Duration = Duration::from_millis(500);
/// A key has stopped once it has not been refused for this long.
const QUIET: SignedDuration = SignedDuration::from_secs(5);
/// A flood is summed up this soon after it has begun, then every [`PROGRESS_EVERY`], and this soon after it has ended.
const FIRST_SUMMARY: SignedDuration = SignedDuration::from_secs(4);
const SUMMARY_AFTER: SignedDuration = SignedDuration::from_secs(1);
/// A long episode gets an event this often, so that a crash loses little of it.
const PROGRESS_EVERY: SignedDuration = SignedDuration::from_secs(60);
/// The allowance is full after this many ticks. Half of it is only for keys with [`HEAVY`] refusals.
const REFILL_TICKS: f64 = 400.0;
const HEAVY: u64 = 10;
/// In a crowd, a key stands out if it is among this many heaviest, and has this many times the median's refusals.
const STANDS_OUT: usize = 10;

/// A period in which one rule keeps refusing one key.
struct Episode {
    rule: String,
    key: String,
    is_for_quic: bool,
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
        let over = if self.is_for_quic { " (over QUIC)" } else { "" };
        Event {
            rule: Some(self.rule.clone()),
            key: Some(self.key.clone()),
            since: Some(self.since),
            packets: Some(self.packets),
            ..Event::new(
                name,
                format!("{}: rule {} {what}{over}{dry_run}", self.key, quoted(&self.rule)),
            )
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
#[derive(Default)]
struct Remainder {
    since: Timestamp,
    last: Timestamp,
    /// By rule.
    packets: BTreeMap<String, i64>,
    /// The same with those of the keys that were named.
    all_packets: BTreeMap<String, u64>,
    named_keys: u64,
}

pub struct Recorder {
    counters: Counters,
    buckets: Buckets,
    current: Current,
    traffic: Arc<Traffic>,
    events: Log,
    by_rule: BTreeMap<String, u64>,
    by_key: HashMap<Key, u64>,
    episodes: HashMap<Key, Episode>,
    remainder: Option<Remainder>,
    /// How long a remainder may grow.
    summary_period: SignedDuration,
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
    pub fn new(
        counters: Counters,
        buckets: Buckets,
        current: Current,
        traffic: Arc<Traffic>,
        events: Log,
    ) -> Self {
        // One burst of events takes an eighth of a small log.
        let allowance = (events.share(Stream::Refusals) / 4096).min(200) as f64;
        let (by_rule, by_key, episodes, remainder) = Default::default();
        Self {
            counters,
            buckets,
            current,
            traffic,
            summary_period: FIRST_SUMMARY,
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
        let is_over = |it: &Remainder| is_last || now.duration_since(it.last) >= SUMMARY_AFTER;
        let period = self.summary_period;
        let due =
            self.remainder.take_if(|it| is_over(it) || now.duration_since(it.since) >= period);
        let Some(remainder) = due else { return Ok(()) };
        self.summary_period = if is_over(&remainder) { FIRST_SUMMARY } else { PROGRESS_EVERY };
        self.tell_crowds(&remainder);
        self.sum_up(remainder)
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
                let fresh = || Remainder { since: now, last: now, ..Remainder::default() };
                let remainder = self.remainder.get_or_insert_with(fresh);
                *remainder.packets.entry(rule.clone()).or_default() += more as i64;
                *remainder.all_packets.entry(rule.clone()).or_default() += more;
                (remainder.last, is_refusing) = (now, true);
            }
        }
        Ok(is_refusing)
    }

    fn count_by_key(&mut self, now: Timestamp) -> Result<()> {
        let (heaviest, names) = (self.counters.heaviest()?, Names::new(&self.current));
        let before = std::mem::replace(&mut self.by_key, heaviest.iter().copied().collect());
        for &(key, total) in &heaviest {
            let more = total.saturating_sub(before.get(&key).copied().unwrap_or(0));
            let Some(rule) = names.rule(key.rule).filter(|_| more > 0) else { continue };
            let episode = self.episodes.entry(key).or_insert_with(|| Episode {
                rule: rule.name.clone(),
                key: names.label(&key),
                is_for_quic: key.rule.is_for_quic(),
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

    /// For each rule that is refusing a crowd: the refusals above which one of its keys stands out.
    fn crowd_levels(&self) -> HashMap<RuleId, u64> {
        let mut counts = HashMap::<_, Vec<_>>::new();
        self.episodes
            .iter()
            .for_each(|(key, it)| counts.entry(key.rule).or_default().push(it.packets));
        let crowds = counts.into_iter().filter(|(_, counts)| counts.len() >= CROWD);
        let level = |(rule, mut counts): (RuleId, Vec<u64>)| {
            counts.sort_unstable_by_key(|&count| Reverse(count));
            (rule, counts[STANDS_OUT].max(counts[counts.len() / 2] * STANDS_OUT as u64))
        };
        crowds.map(level).collect()
    }

    fn tell(&mut self, now: Timestamp) -> Result<()> {
        let crowd_levels = self.crowd_levels();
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
                None if crowd_levels.get(&key.rule).is_some_and(|&it| episode.packets <= it) => {
                    false
                }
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

    fn tell_crowds(&self, Remainder { since, last, all_packets, .. }: &Remainder) {
        let names = Names::new(&self.current);
        for (id, refused) in self.traffic.take_refused().iter().filter(|(_, it)| it.is_crowd()) {
            if let Some(rule) = names.rule(*id)
                && let Some(&packets) = all_packets.get(&rule.name)
            {
                let event = Event {
                    since: Some(*since),
                    until: Some(*last),
                    ..crowd::event(rule, packets, refused)
                };
                self.events.add(Stream::Refusals, event);
            }
        }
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
            counted(keys, "less active key"),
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
