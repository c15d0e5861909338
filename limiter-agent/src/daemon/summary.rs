//! The short log line about what is being refused, and the totals at exit.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use limiter_common::counters::{Failure, List, Verdict};
use limiter_policy::text::{Printable, counted};
use tokio::time::{Instant, sleep};

use crate::datapath::{Counters, RuleStats, Stats, failure_name, list_name, verdict_name};

const QUIET: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_secs(1);

/// `api: 10 passed, 15 dropped`, counting from `earlier`.
fn rule_line(rule: &RuleStats, earlier: Option<&RuleStats>) -> String {
    let counts = rule.verdicts().filter_map(|verdict| {
        let count = packets_since(rule, earlier, verdict);
        let shown = count > 0 || matches!(verdict, Verdict::Passed | Verdict::Dropped);
        shown.then(|| {
            format!("{count} {}", verdict_name(verdict).replace("would_refuse", "would be refused"))
        })
    });
    format!("{}: {}", Printable(&rule.name), counts.collect::<Vec<_>>().join(", "))
}

fn packets_since(rule: &RuleStats, earlier: Option<&RuleStats>, verdict: Verdict) -> u64 {
    rule.packets(verdict).saturating_sub(earlier.map_or(0, |earlier| earlier.packets(verdict)))
}

fn list_lines(stats: &Stats, earlier: &Stats, lists: &[List]) -> impl Iterator<Item = String> {
    lists.iter().filter_map(|&list| {
        let count = stats.listed(list) - earlier.listed(list);
        (count > 0).then(|| format!("{} list: {}", list_name(list), counted(count, "packet")))
    })
}

pub fn totals(stats: &Stats) -> Vec<String> {
    let rules = stats.rules.iter().map(|rule| rule_line(rule, None));
    list_lines(stats, &Stats::default(), &List::ALL).chain(rules).collect()
}

/// What was refused or went wrong since `earlier`.
fn news(stats: &Stats, earlier: &Stats) -> Vec<String> {
    let refusing = stats.rules.iter().filter_map(|rule| {
        let earlier = earlier.rule(&rule.name);
        let mut notable = rule
            .verdicts()
            .filter(|&verdict| verdict.is_refusal() || verdict == Verdict::Challenged);
        let refused = notable.any(|verdict| packets_since(rule, earlier, verdict) > 0);
        refused.then(|| rule_line(rule, earlier))
    });
    let failing = Failure::ALL.into_iter().filter_map(|failure| {
        let count = stats.failures(failure) - earlier.failures(failure);
        (count > 0).then(|| format!("{count} failed ({})", failure_name(failure)))
    });
    let exceptions = stats.exceptions().into_iter().zip(earlier.exceptions());
    let exceptions = exceptions
        .filter(|(now, then)| now != then)
        .map(|((kind, now), (_, then))| format!("{} ({kind})", counted(now - then, "exception")));
    let lists = list_lines(stats, earlier, &List::ALL[1..]);
    lists.chain(refusing).chain(exceptions).chain(failing).collect()
}

pub async fn log_refusals(counters: Counters) -> Result<Infallible> {
    let (mut earlier, mut since, mut pause) = (Stats::default(), Instant::now(), POLL);
    loop {
        sleep(pause).await;
        pause = QUIET;
        match counters.stats() {
            Ok(stats) => {
                match news(&stats, &earlier).as_slice() {
                    [] => pause = POLL,
                    news => log::info!(
                        "in the last {} s, {}",
                        since.elapsed().as_secs(),
                        news.join("; ")
                    ),
                }
                (earlier, since) = (stats, Instant::now());
            }
            Err(error) => log::error!("cannot read the counters: {error:#}"),
        }
    }
}
