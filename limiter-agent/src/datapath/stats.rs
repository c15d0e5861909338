//! Counters summed over CPUs, under the names that users see.

use limiter_common::{
    counters::{Counters, Failure, PerCpu, Traffic, Verdict},
    rule::Slot,
};

use crate::policy::Policy;

pub fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "passed",
        Verdict::Delayed => "delayed",
        Verdict::Dropped => "dropped",
        Verdict::Rejected => "rejected",
        Verdict::WouldRefuse => "would_refuse",
    }
}

pub fn failure_name(failure: Failure) -> &'static str {
    match failure {
        Failure::BucketInsert => "bucket_insert",
    }
}

#[derive(Clone, Debug, Default)]
pub struct RuleStats {
    pub name: String,
    traffic: [Traffic; Verdict::ALL.len()],
}

impl RuleStats {
    pub fn traffic(&self, verdict: Verdict) -> Traffic {
        self.traffic[verdict as usize]
    }

    pub fn packets(&self, verdict: Verdict) -> u64 {
        self.traffic(verdict).packets
    }
}

#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub seen: u64,
    pub keys_added: u64,
    pub failures: [u64; Failure::ALL.len()],
    pub rules: Vec<RuleStats>,
}

impl Stats {
    pub(super) fn sum(policy: &Policy, cpus: &[PerCpu]) -> Self {
        let mut sum: Counters = bytemuck::Zeroable::zeroed();
        for cpu in cpus {
            add(std::slice::from_mut(&mut sum), &[cpu.counters]);
        }
        let rules = policy.rules.iter().enumerate().map(|(position, rule)| RuleStats {
            name: rule.name.clone(),
            traffic: sum.rules[Slot::of_position(position).index()],
        });
        Self {
            seen: sum.seen,
            keys_added: sum.keys_added,
            failures: sum.failures,
            rules: rules.collect(),
        }
    }

    pub fn rule(&self, name: &str) -> Option<&RuleStats> {
        self.rules.iter().find(|rule| rule.name == name)
    }
}

/// Adds values that hold nothing but counts.
fn add<T: bytemuck::Pod>(sums: &mut [T], terms: &[T]) {
    let terms: &[u64] = bytemuck::cast_slice(terms);
    for (sum, term) in bytemuck::cast_slice_mut::<T, u64>(sums).iter_mut().zip(terms) {
        *sum += term;
    }
}
