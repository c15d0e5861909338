//! Rates, worked out from successive reports of totals.

use std::{
    collections::{HashMap, VecDeque},
    time::Instant,
};

use limiter_policy::text::Printable;
use serde::Serialize;

use crate::daemon::control::reports::{HeavyKey, Holder, RuleTotals, Top, TopByOpen};

/// Enough for the widest terminal.
const REMEMBERED_SAMPLES: usize = 512;

#[derive(Serialize)]
#[serde(untagged)]
pub enum TopReport {
    Refused(Top),
    Passed(Top),
    Open(TopByOpen),
}

impl Top {
    /// `deny` and bans follow the rules, as if they were rules that pass nothing.
    pub fn rules_and_lists(&self) -> Vec<RuleTotals> {
        let lists = self.lists.iter().map(|(list, &refused)| RuleTotals {
            name: list_label(list),
            passed: 0,
            refused,
            challenged: None,
            dry_run: false,
        });
        self.rules.iter().cloned().chain(lists).collect()
    }
}

impl HeavyKey {
    /// The rule or the list that has counted it.
    pub fn counter(&self) -> String {
        let over = if self.quic { " (QUIC)" } else { "" };
        if self.list { list_label(&self.rule) } else { format!("{}{over}", Printable(&self.rule)) }
    }
}

/// In brackets, which tell it from a rule of that name.
fn list_label(list: &str) -> String {
    format!("({list})")
}

pub struct Rule {
    pub totals: RuleTotals,
    /// Packets a second, the newest first.
    pub passed: VecDeque<f64>,
    pub refused: VecDeque<f64>,
}

pub struct Key {
    pub total: HeavyKey,
    /// Unknown until the key has been in two reports running.
    pub rate: Option<f64>,
}

#[derive(Default)]
pub struct History {
    pub rules: Vec<Rule>,
    /// The fastest come first, so that an old flood does not hide a new one.
    pub keys: Vec<Key>,
    pub is_by_passed: bool,
    /// In place of `keys`, if they are ranked by open connections.
    pub holders: Option<Vec<Holder>>,
    /// Why the figures are stale.
    pub trouble: Option<String>,
    /// The most keys that are shown.
    pub limit: Option<usize>,
    last_report: Option<Instant>,
}

impl History {
    pub fn showing(limit: Option<usize>) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn add(&mut self, report: TopReport, now: Instant) {
        match report {
            TopReport::Refused(report) => self.record(report, now),
            TopReport::Passed(report) => {
                self.record(report, now);
                self.is_by_passed = true;
            }
            TopReport::Open(TopByOpen { rules, keys }) => {
                self.record(Top { rules, lists: Default::default(), keys: Vec::new() }, now);
                self.holders = Some(keys);
            }
        }
    }

    pub fn record(&mut self, report: Top, now: Instant) {
        let seconds = self.last_report.replace(now).map(|last| (now - last).as_secs_f64());
        // A total that fell belongs to a new agent, and says nothing about a rate.
        let rate = |before: u64, after: u64| Some(after.checked_sub(before)? as f64 / seconds?);
        self.trouble = None;

        let mut rules: HashMap<_, _> =
            self.rules.drain(..).map(|rule| (rule.totals.name.clone(), rule)).collect();
        self.rules.extend(report.rules_and_lists().into_iter().map(|totals| {
            let Some(mut rule) = rules.remove(&totals.name) else {
                return Rule { totals, passed: VecDeque::new(), refused: VecDeque::new() };
            };
            let passed = rate(rule.totals.passed, totals.passed);
            if let Some((passed, refused)) = passed.zip(rate(rule.totals.refused, totals.refused)) {
                for (samples, sample) in [(&mut rule.passed, passed), (&mut rule.refused, refused)]
                {
                    samples.push_front(sample);
                    samples.truncate(REMEMBERED_SAMPLES);
                }
            }
            Rule { totals, ..rule }
        }));

        let earlier = self.keys.drain(..).map(|key| key.total);
        let earlier: HashMap<_, _> =
            earlier.map(|key| ((key.counter(), key.key), key.packets.count())).collect();
        self.keys.extend(report.keys.into_iter().map(|total| {
            let before = earlier.get(&(total.counter(), total.key.clone()));
            let measured = before.and_then(|&before| rate(before, total.packets.count()));
            Key { rate: total.per_second.or(measured), total }
        }));
        self.keys.sort_by(|a, b| b.rate.unwrap_or(0.0).total_cmp(&a.rate.unwrap_or(0.0)));
    }

    pub fn record_trouble(&mut self, trouble: String) {
        self.trouble = Some(trouble);
        // The next answer may be another agent's.
        self.last_report = None;
    }
}
