//! Each key's peak rate and each source's refusals, in bounded memory.

use std::{collections::HashMap, hash::Hash, net::IpAddr, sync::Arc, time::Duration};

use limiter_common::state::Key;
use limiter_policy::{KeyBy, Policy, Rule};

use crate::datapath::{Ruling, key_label};

/// Over all rules.
const MOST_KEYS: usize = 200_000;
/// A bound of its own, so that a flood of one-packet sources hides no abuser who comes later.
const MOST_REFUSED: usize = 100_000;

#[derive(Default)]
struct Peak {
    period: u64,
    units: u64,
    most: u64,
}

impl Peak {
    fn add(&mut self, units: u32, time: Duration, length: Duration) {
        let period = (time.as_nanos() / length.as_nanos()) as u64;
        if self.period != period {
            (self.period, self.units) = (period, 0);
        }
        self.units += u64::from(units);
        self.most = self.most.max(self.units);
    }
}

/// A second, and that of the rule's rate.
pub fn periods(rule: &Rule) -> [Duration; 2] {
    const SECOND: Duration = Duration::from_secs(1);
    [SECOND, rule.limit.map_or(SECOND, |limit| limit.rate.period)]
}

/// A rule that keys by source refuses a whole prefix. Any other refuses whoever comes.
#[derive(Eq, Hash, PartialEq)]
enum Source {
    Key(Key),
    Address(IpAddr),
}

/// Entries by a rule's position and a `K`. It takes no new ones once it has `MOST`.
struct Bounded<K, V, const MOST: usize> {
    entries: HashMap<(usize, K), V>,
    overflowed: bool,
}

impl<K: Eq + Hash, V: Default, const MOST: usize> Bounded<K, V, MOST> {
    fn new() -> Self {
        Self { entries: HashMap::new(), overflowed: false }
    }

    fn entry(&mut self, rule: usize, key: K) -> Option<&mut V> {
        if self.entries.len() < MOST {
            return Some(self.entries.entry((rule, key)).or_default());
        }
        let known = self.entries.get_mut(&(rule, key));
        self.overflowed |= known.is_none();
        known
    }

    fn of_rule(&self, rule: usize) -> impl Iterator<Item = (&K, &V)> {
        let own = self.entries.iter().filter(move |((owner, _), _)| *owner == rule);
        own.map(|((_, key), value)| (key, value))
    }
}

pub struct Tally {
    pub policy: Arc<Policy>,
    /// Periods are counted from the first packet.
    start: Option<Duration>,
    peaks: Bounded<Key, [Peak; 2], MOST_KEYS>,
    refusals: Bounded<Source, u64, MOST_REFUSED>,
}

impl Tally {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self { policy, start: None, peaks: Bounded::new(), refusals: Bounded::new() }
    }

    pub fn add(&mut self, address: IpAddr, rulings: &[Ruling], time: Duration) {
        let time = time - *self.start.get_or_insert(time);
        for ruling in rulings {
            let peaks = self.peaks.entry(ruling.rule, ruling.key).into_iter().flatten();
            for (peak, length) in peaks.zip(periods(&self.policy.rules[ruling.rule])) {
                peak.add(ruling.units, time, length);
            }
            if ruling.verdict.is_refusal() {
                let source = match self.policy.rules[ruling.rule].key {
                    KeyBy::Source | KeyBy::Header => {
                        Source::Key(Key { rule: ruling.key.rule.of_rule(), ..ruling.key })
                    }
                    _ => Source::Address(address),
                };
                if let Some(packets) = self.refusals.entry(ruling.rule, source) {
                    *packets += 1;
                }
            }
        }
    }

    /// One for each key, lowest first, in one of its [`periods`].
    pub fn peaks(&self, rule: usize, period: usize) -> Vec<u64> {
        let mut peaks: Vec<_> =
            self.peaks.of_rule(rule).map(|(_, peaks)| peaks[period].most).collect();
        peaks.sort_unstable();
        peaks
    }

    /// Sources and their refused packets, most first.
    pub fn refusals(&self, rule: usize) -> Vec<(String, u64)> {
        let label = |source: &Source| match source {
            Source::Key(key) => key_label(&self.policy, &self.policy.rules[rule], key),
            Source::Address(address) => address.to_string(),
        };
        let labelled = self.refusals.of_rule(rule).map(|(source, &count)| (label(source), count));
        let mut refusals: Vec<_> = labelled.collect();
        refusals.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        refusals
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let warning =
            |what, most| format!("only the first {most} {what}; the totals cover every packet");
        let peaks = self.peaks.overflowed.then(|| warning("keys have peak rates", MOST_KEYS));
        let refusals =
            self.refusals.overflowed.then(|| warning("refused sources are listed", MOST_REFUSED));
        peaks.into_iter().chain(refusals)
    }
}
