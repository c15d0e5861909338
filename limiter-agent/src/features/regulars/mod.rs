//! Learning the regulars of the rules that prefer them, and keeping them in the kernel and on disk.

mod book;
mod file;

use std::{
    collections::{HashMap, VecDeque},
    net::IpAddr,
    path::PathBuf,
    sync::{Arc, OnceLock},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use ipnet::IpNet;
use limiter_common::state::{Family, Key, RuleId};
use limiter_policy::{Policy, Rule};
use parking_lot::Mutex;

use self::{
    book::{Book, Visits, WallTime},
    file::{Line, RegularsFile},
};
use super::pacing::Episodes;
use crate::{
    datapath::{Counters, Current, RegularMaps, RuleStats, now, regular_key, regulars_id},
    host::disk,
};

const LEARN_EVERY: Duration = Duration::from_millis(100);
const SAVE_EVERY: Duration = Duration::from_secs(20);
/// An attack gets half of the bucket before the rule refuses anyone. So a first visit from this shortly before a
/// refusal does not count, or a second attack would make regulars of some bots. It is the time in which half of
/// the bucket fills, within these bounds.
const DOUBTFUL_FOR: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(60)];

pub struct Regular {
    pub rule: String,
    pub prefix: IpNet,
    pub known_for: Duration,
    /// To within an hour.
    pub absent_for: Duration,
}

#[derive(Default)]
struct State {
    book: Book,
    /// Of every rule that has had regulars, even one that has been taken out of the configuration.
    names: HashMap<RuleId, String>,
    /// How many regulars each has.
    counts: HashMap<RuleId, u64>,
    /// By rule: the latest first visits, the oldest first.
    doubtful: HashMap<RuleId, VecDeque<(Key, WallTime)>>,
    /// By rule: how many packets it had refused at the last look.
    refused: HashMap<RuleId, u64>,
}

pub struct Regulars {
    /// `None` if the agent has no folder.
    state_dir: Option<PathBuf>,
    /// Unset until a rule prefers regulars.
    maps: OnceLock<Arc<RegularMaps>>,
    state: Mutex<State>,
    /// Take this before `state`, and do not hold `state` while writing.
    file: Mutex<Option<RegularsFile>>,
}

fn prefix(source: &Key, visits: &Visits) -> IpNet {
    IpNet::new_assert(source.address.to_ip(source.family), visits.length)
}

impl State {
    /// `refused` is the rule's count of packets.
    fn settle_first_visits(&mut self, id: RuleId, rule: &Rule, refused: u64, now: WallTime) {
        let doubtful = self.doubtful.entry(id).or_default();
        if refused > self.refused.insert(id, refused).unwrap_or(0) {
            doubtful.drain(..).for_each(|(source, _)| self.book.drop_candidate(&source));
        }
        let period =
            (Duration::from(rule.meter().depth()) / 2).clamp(DOUBTFUL_FOR[0], DOUBTFUL_FOR[1]);
        let settled = doubtful.iter().take_while(|(_, at)| now.since(*at) > period).count();
        doubtful.drain(..settled.max(doubtful.len().saturating_sub(book::MOST_CANDIDATES)));
    }
}

impl Regulars {
    pub fn new(state_dir: Option<PathBuf>) -> Self {
        Self { state_dir, maps: OnceLock::new(), state: Mutex::default(), file: Mutex::default() }
    }

    pub fn is_open(&self) -> bool {
        self.maps.get().is_some()
    }

    /// Puts the stored regulars into `maps`. Call it before the first policy that prefers regulars meets a packet.
    pub fn open(&self, maps: Arc<RegularMaps>) -> Result<()> {
        let mut state = State::default();
        let take = |Line { rule, prefix, first_unix_ms, last_unix_ms, regular }| {
            let (id, address) = (regulars_id(&rule), prefix.network());
            let (first, last) = (WallTime(first_unix_ms), WallTime(last_unix_ms));
            let visits = Visits { first, last, length: prefix.prefix_len(), is_regular: regular };
            state.book.put(
                Key { address: address.into(), rule: id, family: Family::of(address) },
                visits,
            );
            state.names.entry(id).or_insert(rule);
        };
        let file = self.state_dir.as_ref().map(|folder| RegularsFile::read(folder, take));
        state.book.forget_absent(WallTime::now());
        state
            .book
            .regulars()
            .for_each(|(source, _)| *state.counts.entry(source.rule).or_default() += 1);
        maps.add(state.book.regulars().map(|(source, _)| source))?;
        (*self.file.lock(), *self.state.lock()) = (file, state);
        self.maps.get_or_init(|| maps);
        Ok(())
    }

    /// Learns and saves for ever. It needs a thread of its own.
    pub fn run(&self, current: &Current, counters: &Counters) -> Result<()> {
        // An earlier run may have died between the book and the kernel.
        let known = Vec::from_iter(self.state.lock().book.regulars().map(|(source, _)| source));
        self.maps.get().map_or(Ok(()), |maps| maps.add(known))?;
        let (mut saved, mut failures, mut failing) = (Instant::now(), 0, Episodes::default());
        loop {
            sleep(LEARN_EVERY);
            self.learn(&current.policy(), counters)?;
            if saved.elapsed() >= SAVE_EVERY {
                saved = Instant::now();
                self.remove(|book| book.forget_absent(WallTime::now()))?;
                if let Err(error) = self.save(false) {
                    failures += 1;
                    if failing.one_begins(failures) {
                        log::warn!(
                            "new regulars are served, but a restart would forget them: {error:#}"
                        );
                    }
                }
            }
        }
    }

    /// Takes the kernel's sightings.
    pub fn learn(&self, policy: &Policy, counters: &Counters) -> Result<()> {
        let Some(maps) = self.maps.get() else { return Ok(()) };
        let rules = policy
            .rules
            .iter()
            .filter_map(|rule| Some((regulars_id(&rule.name), (rule, rule.regular_after()?))));
        let (rules, state) = (HashMap::<_, _>::from_iter(rules), &mut *self.state.lock());
        let (sightings, wall, now, mut new) =
            (maps.sightings(), WallTime::now(), now(), Vec::new());
        for sighting in sightings {
            let source = sighting.source;
            let Some(&(rule, after)) = rules.get(&source.rule) else { continue };
            state.names.entry(source.rule).or_insert_with(|| rule.name.clone());
            let (length, at) = (
                rule.key_length(source.address.to_ip(source.family)),
                wall.before((now - sighting.at).into()),
            );
            if state.book.get(&source).is_none() {
                state.doubtful.entry(source.rule).or_default().push_back((source, at));
            }
            if state.book.note_visit(source, length, at, sighting.is_calm != 0, after) {
                *state.counts.entry(source.rule).or_default() += 1;
                new.push(source);
            }
        }
        maps.add(new)?;
        let stats = counters.stats()?;
        for (id, (rule, _)) in rules {
            state.settle_first_visits(
                id,
                rule,
                stats.rule(&rule.name).map_or(0, RuleStats::refused),
                wall,
            );
        }
        Ok(())
    }

    /// `forget` takes sources out of the book, and returns the regulars among them.
    fn remove(&self, forget: impl FnOnce(&mut Book) -> Vec<Key>) -> Result<u64> {
        let state = &mut *self.state.lock();
        let gone = forget(&mut state.book);
        gone.iter().for_each(|source| *state.counts.entry(source.rule).or_insert(1) -= 1);
        self.maps.get().map_or(Ok(()), |maps| maps.remove(&gone))?;
        Ok(gone.len() as u64)
    }

    /// Stores what has changed, or with `whole`, everything.
    pub fn save(&self, whole: bool) -> Result<()> {
        let mut file = self.file.lock();
        let Some(file) = file.as_mut() else { return Ok(()) };
        let mut state = self.state.lock();
        let (rewrites, changed) =
            (whole || file.needs_rewrite(state.book.len()), state.book.take_changed());
        let (sources, names) =
            (if rewrites { state.book.all().collect() } else { changed }, state.names.clone());
        drop(state);
        let lines = sources.iter().filter_map(|(source, visits)| {
            Some(Line {
                rule: names.get(&source.rule)?.clone(),
                prefix: prefix(source, visits),
                first_unix_ms: visits.first.0,
                last_unix_ms: visits.last.0,
                regular: visits.is_regular,
            })
        });
        let _wait = disk::Wait::begin();
        match rewrites {
            true => file.rewrite(lines),
            false if sources.is_empty() => Ok(()),
            false => file.append(lines),
        }
    }

    /// Forgets the sources that overlap `prefixes`, under one rule or all. Returns how many were regulars.
    pub fn forget(&self, rule: Option<&str>, prefixes: &[IpNet]) -> Result<u64> {
        let id = rule.map(regulars_id);
        self.remove(|book| {
            book.forget(|source, visits| {
                let own = prefix(source, visits);
                id.is_none_or(|id| id == source.rule)
                    && prefixes.iter().any(|it| it.contains(&own) || own.contains(it))
            })
        })
    }

    pub fn count(&self, rule: &str) -> u64 {
        self.state.lock().counts.get(&regulars_id(rule)).copied().unwrap_or(0)
    }

    pub fn has(&self, rule: &Rule, source: IpAddr) -> bool {
        rule.regular_after().is_some()
            && self
                .state
                .lock()
                .book
                .get(&regular_key(rule, source))
                .is_some_and(|it| it.is_regular)
    }

    /// Of one rule or all, by rule and then by address.
    pub fn list(&self, rule: Option<&str>) -> Vec<Regular> {
        let (state, now, id) = (self.state.lock(), WallTime::now(), rule.map(regulars_id));
        let chosen =
            state.book.regulars().filter(|(source, _)| id.is_none_or(|id| id == source.rule));
        let (chosen, names) = (Vec::from_iter(chosen), state.names.clone());
        drop(state);
        let regular = |(source, visits): (Key, Visits)| {
            let (known_for, absent_for) = (now.since(visits.first), now.since(visits.last));
            Some(Regular {
                rule: names.get(&source.rule)?.clone(),
                prefix: prefix(&source, &visits),
                known_for,
                absent_for,
            })
        };
        let mut all = Vec::from_iter(chosen.into_iter().filter_map(regular));
        all.sort_by(|a, b| (&a.rule, a.prefix).cmp(&(&b.rule, b.prefix)));
        all
    }
}
