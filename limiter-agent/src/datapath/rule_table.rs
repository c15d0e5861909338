//! Which state belongs to which rule. Buckets follow a rule's name for as long as they keep their
//! meaning.

use std::hash::Hasher;

use bytemuck::bytes_of;
use limiter_common::{
    command::{Command, Operation, Target},
    meter::Meter,
    state::{RULE_BUDGETS, RuleId},
    time::Span,
};
use limiter_policy::Policy;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct RuleEntry {
    pub name: String,
    /// Its [`bucket_meaning`](limiter_policy::Effects::bucket_meaning).
    pub meaning: String,
    pub id: RuleId,
    /// The first of its two budgets.
    pub budget: u16,
    pub meter: Meter,
    #[serde(rename = "newcomers")]
    pub new_keys: Option<Meter>,
    pub penalty: Span,
}

impl RuleEntry {
    /// Keys on probation cannot be listed, and so not fitted to new limits. This makes them start afresh.
    pub fn salt(&self) -> u64 {
        let mut hasher = fnv::FnvHasher::default();
        [bytes_of(&self.id), bytes_of(&self.meter), bytes_of(&self.penalty)]
            .into_iter()
            .for_each(|bytes| hasher.write(bytes));
        hasher.finish()
    }

    pub fn command(&self, operation: Operation, target: Target) -> Command {
        Command { salt: self.salt(), meter: self.meter, ..Command::new(operation, target) }
    }
}

/// In the order of the policy's rules. Its JSON is part of the pinned layout.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct RuleTable {
    #[serde(rename = "members")]
    pub entries: Vec<RuleEntry>,
    pub last_id: RuleId,
}

impl RuleTable {
    /// `id` may be that of any of the rule's keys.
    pub fn entry(&self, id: RuleId) -> Option<&RuleEntry> {
        self.entries.iter().find(|entry| entry.id == id.of_rule())
    }

    /// Whether it has changed or removed any rule of `old`.
    pub fn changes(&self, old: &Self) -> bool {
        old.entries.iter().any(|entry| self.entry(entry.id) != Some(entry))
    }

    /// The table for `policy`. New rules get ids after `last_id`, and budgets that are not in use.
    pub fn next(&self, policy: &Policy, mut last_id: RuleId) -> Self {
        let mut free_budgets = (0..RULE_BUDGETS)
            .step_by(2)
            .filter(|&budget| self.entries.iter().all(|old| old.budget != budget));
        let entries = policy.rules.iter().map(|rule| {
            let (meaning, meter) = (rule.effects().bucket_meaning, rule.meter());
            let same = self.entries.iter().find(|old| {
                old.name == rule.name && old.meaning == meaning && meter.reads_states_of(&old.meter)
            });
            let (id, budget) = same.map(|old| (old.id, old.budget)).unwrap_or_else(|| {
                last_id.0 += 1;
                (last_id, free_budgets.next().expect("there are budgets for two tables"))
            });
            RuleEntry {
                name: rule.name.clone(),
                meaning,
                id,
                budget,
                meter,
                new_keys: rule.new_keys.map(|limit| limit.meter),
                penalty: Span::saturating_from(rule.penalty.unwrap_or_default()),
            }
        });
        Self { entries: entries.collect(), last_id }
    }
}
