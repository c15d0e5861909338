//! What a replay found, for a person or a script.

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
};

use limiter_common::counters::{List, Verdict};
use limiter_policy::text::{self, Printable, counted};
use serde::Serialize;

use super::tally::{Tally, periods};
use crate::datapath::{RuleStats, Stats, list_name, verdict_name};

const SOURCES_SHOWN: usize = 10;

#[derive(Serialize)]
pub struct ReplayReport {
    packets: u64,
    ignored: u64,
    lists: BTreeMap<&'static str, u64>,
    rules: Vec<RuleReport>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
struct RuleReport {
    name: String,
    unit: String,
    packets: BTreeMap<&'static str, u64>,
    keys: usize,
    /// In a second, and in the period of its rate.
    peak_rate: Option<Spread>,
    peak_in_period: Option<Spread>,
    period_seconds: f64,
    refused: Vec<Refused>,
}

#[derive(Serialize)]
struct Spread {
    median: u64,
    p99: u64,
    max: u64,
}

impl Spread {
    fn of(sorted: &[u64]) -> Option<Self> {
        let percentile = |percent: usize| sorted[(sorted.len() * percent).div_ceil(100) - 1];
        sorted.last().map(|&max| Self { median: percentile(50), p99: percentile(99), max })
    }
}

#[derive(Serialize)]
struct Refused {
    source: String,
    packets: u64,
}

impl ReplayReport {
    pub fn new(
        packets: u64,
        ignored: u64,
        stats: &Stats,
        tally: &Tally,
        warnings: Vec<String>,
    ) -> Self {
        // An operator's bans are no part of a replay.
        let lists = [List::Allow, List::Deny].map(|list| (list_name(list), stats.listed(list)));
        let rules = stats.rules.iter().enumerate();
        let rules = rules.map(|(position, stats)| RuleReport::new(position, stats, tally));
        Self { packets, ignored, lists: lists.into(), rules: rules.collect(), warnings }
    }
}

impl RuleReport {
    fn new(position: usize, stats: &RuleStats, tally: &Tally) -> Self {
        let (rule, peaks) =
            (&tally.policy.rules[position], [0, 1].map(|period| tally.peaks(position, period)));
        let packets =
            stats.verdicts().map(|verdict| (verdict_name(verdict), stats.packets(verdict)));
        let refusals = tally.refusals(position).into_iter();
        Self {
            name: stats.name.clone(),
            unit: rule.unit().to_string(),
            packets: packets.collect(),
            keys: peaks[0].len(),
            peak_rate: Spread::of(&peaks[0]),
            peak_in_period: Spread::of(&peaks[1]),
            period_seconds: periods(rule)[1].as_secs_f64(),
            refused: refusals.map(|(source, packets)| Refused { source, packets }).collect(),
        }
    }
}

impl Display for ReplayReport {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "{}, {} ignored", counted(self.packets, "packet"), self.ignored)?;
        for (list, &packets) in self.lists.iter().filter(|(_, packets)| **packets > 0) {
            writeln!(formatter, "{list} list: {}", counted(packets, "packet"))?;
        }
        self.rules.iter().try_for_each(|rule| write!(formatter, "\n{rule}"))
    }
}

impl Display for RuleReport {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let totals = Verdict::ALL.map(verdict_name).into_iter().filter_map(|verdict| {
            let packets = *self.packets.get(verdict)?;
            (packets > 0).then(|| format!("{packets} {}", verdict.replace('_', " ")))
        });
        let totals = totals.collect::<Vec<_>>().join(", ");
        let totals = if totals.is_empty() { "judged no packet" } else { &totals };
        writeln!(formatter, "{}: {totals}", Printable(&self.name))?;
        if let Some(Spread { median, p99, max }) = self.peak_in_period {
            let period = text::each(std::time::Duration::from_secs_f64(self.period_seconds));
            // Of fewer keys, it would be the maximum again.
            let p99 =
                if self.keys < 100 { String::new() } else { format!("99th percentile {p99}, ") };
            let keys = counted(self.keys as u64, "key");
            writeln!(
                formatter,
                "  peak {} {period}, over {keys}: median {median}, {p99}maximum {max}",
                self.unit
            )?;
        }
        for Refused { source, packets } in self.refused.iter().take(SOURCES_SHOWN) {
            writeln!(formatter, "  {packets:>10} refused from {source}")?;
        }
        match self.refused.len().saturating_sub(SOURCES_SHOWN) {
            0 => Ok(()),
            more => writeln!(formatter, "  and from {more} more, which --json lists"),
        }
    }
}
