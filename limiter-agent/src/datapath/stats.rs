//! Counters summed over CPUs, under the names that users see.

use limiter_common::{
    counters::{Counters, Exception, Failure, List, RuleTraffic, Totals, Traffic, Verdict},
    rule::Slot,
};
use limiter_policy::Policy;

pub fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "passed",
        Verdict::Delayed => "delayed",
        Verdict::Dropped => "dropped",
        Verdict::Rejected => "rejected",
        Verdict::WouldRefuse => "would_refuse",
        Verdict::Challenged => "challenged",
    }
}

pub fn list_name(list: List) -> &'static str {
    match list {
        List::Allow => "allow",
        List::Deny => "deny",
        List::Ban => "ban",
    }
}

pub fn failure_name(failure: Failure) -> &'static str {
    match failure {
        Failure::BucketInsert => "bucket_insert",
        Failure::QueueFull => "queue_full",
        Failure::NotHeld => "not_held",
        Failure::Reply => "reply",
        Failure::NotShared => "not_shared",
        Failure::TableFull => "table_full",
        Failure::SplicesFull => "splices_full",
        Failure::NotCounted => "not_counted",
        Failure::Contended => "contended",
    }
}

pub fn exception_name(exception: Exception) -> &'static str {
    match exception {
        Exception::ExemptIcmp => "exempt_icmp",
        Exception::Unparsed => "unparsed",
        Exception::RefusedFragment => "refused_fragment",
        Exception::OrphanFragment => "orphan_fragment",
        Exception::UnseenHeader => "unseen_header",
    }
}

#[derive(Clone, Debug, Default)]
pub struct RuleStats {
    pub name: String,
    traffic: RuleTraffic,
    /// The cookies that came back. `None` for a rule with no `challenge`.
    pub handshakes: Option<u64>,
    /// By [`Opening`](limiter_common::counters::Opening), since the last reload.
    pub openings: [u64; 2],
    /// The packets of preferred sources that were admitted, and that were refused.
    pub preferred: [u64; 2],
}

impl RuleStats {
    /// Those that this rule can give.
    pub fn verdicts(&self) -> impl Iterator<Item = Verdict> {
        Verdict::ALL.into_iter().filter(|&verdict| {
            verdict != Verdict::Challenged || self.handshakes.is_some() || self.packets(verdict) > 0
        })
    }

    pub fn traffic(&self, verdict: Verdict) -> Traffic {
        self.traffic[verdict as usize]
    }

    /// A dry run's too.
    pub fn refused(&self) -> u64 {
        self.verdicts()
            .filter(|verdict| verdict.is_refusal())
            .map(|verdict| self.packets(verdict))
            .sum()
    }

    pub fn packets(&self, verdict: Verdict) -> u64 {
        self.traffic(verdict).packets
    }
}

#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub totals: Totals,
    /// How many keys the table holds, and how many it has room for.
    pub keys: u64,
    pub keys_max: u64,
    /// Times that a drained key found the table full of others like it.
    pub refused_overflow: u64,
    pub rules: Vec<RuleStats>,
}

impl Stats {
    pub(super) fn sum(policy: &Policy, cpus: &[Counters]) -> Self {
        let rules = policy.rules.iter().enumerate().map(|(position, rule)| {
            let slot = Slot::of_position(position).index();
            RuleStats {
                name: rule.name.clone(),
                traffic: sum(cpus.iter().map(|cpu| cpu.rules[slot])),
                openings: sum(cpus.iter().map(|cpu| cpu.openings[slot])),
                preferred: sum(cpus.iter().map(|cpu| cpu.preferred[slot])),
                handshakes: rule
                    .challenge
                    .map(|_| cpus.iter().map(|cpu| cpu.handshakes[slot]).sum()),
            }
        });
        let totals = sum(cpus.iter().map(|cpu| cpu.totals));
        Self { totals, rules: rules.collect(), ..Self::default() }
    }

    /// Adds `other`'s counts, leaving out the rules that only it has.
    pub(super) fn plus(mut self, other: &Self) -> Self {
        self.totals = sum([self.totals, other.totals]);
        self.refused_overflow += other.refused_overflow;
        for rule in &mut self.rules {
            let Some(same) = other.rule(&rule.name) else { continue };
            rule.traffic = sum([rule.traffic, same.traffic]);
            rule.preferred = sum([rule.preferred, same.preferred]);
            rule.handshakes = rule.handshakes.map(|count| count + same.handshakes.unwrap_or(0));
        }
        self
    }

    pub fn rule(&self, name: &str) -> Option<&RuleStats> {
        self.rules.iter().find(|rule| rule.name == name)
    }

    pub fn failures(&self, failure: Failure) -> u64 {
        self.totals.failures[failure as usize]
    }

    pub fn exceptions(&self) -> [(&'static str, u64); Exception::ALL.len()] {
        Exception::ALL.map(|kind| (exception_name(kind), self.totals.exceptions[kind as usize]))
    }

    pub fn listed(&self, list: List) -> u64 {
        self.totals.lists[list as usize]
    }
}

/// Adds up values that hold nothing but counts.
fn sum<T: bytemuck::Pod>(terms: impl IntoIterator<Item = T>) -> T {
    let mut total = [T::zeroed()];
    for term in terms {
        let counts = bytemuck::cast_slice_mut::<T, u64>(&mut total);
        counts
            .iter_mut()
            .zip(bytemuck::cast_slice::<T, u64>(&[term]))
            .for_each(|(count, more)| *count += more);
    }
    total[0]
}
