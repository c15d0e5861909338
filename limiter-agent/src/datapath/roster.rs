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
use serde::{Deserialize, Serialize};

use crate::policy::{Policy, Rule};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Member {
    pub name: String,
    /// What a bucket of the rule counts, and for whom.
    pub meaning: String,
    pub id: RuleId,
    /// The first of its two budgets.
    pub budget: u16,
    pub meter: Meter,
    pub newcomers: Option<Meter>,
    pub penalty: Span,
}

impl Member {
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
pub struct Roster {
    pub members: Vec<Member>,
    pub last_id: RuleId,
}

impl Roster {
    pub fn member(&self, id: RuleId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    /// The roster for `policy`. New members get budgets that this roster's are not using.
    pub fn next(&self, policy: &Policy) -> Self {
        let mut last_id = self.last_id;
        let mut free_budgets = (0..RULE_BUDGETS)
            .step_by(2)
            .filter(|&budget| self.members.iter().all(|old| old.budget != budget));
        let members = policy.rules.iter().map(|rule| {
            let (meaning, meter) = (meaning(rule), rule.limit.meter);
            let same = self.members.iter().find(|old| {
                old.name == rule.name && old.meaning == meaning && meter.reads_states_of(&old.meter)
            });
            let (id, budget) = same.map(|old| (old.id, old.budget)).unwrap_or_else(|| {
                last_id.0 += 1;
                (last_id, free_budgets.next().expect("there are budgets for two rosters"))
            });
            Member {
                name: rule.name.clone(),
                meaning,
                id,
                budget,
                meter,
                newcomers: rule.new_keys.map(|limit| limit.meter),
                penalty: Span::saturating_from(rule.penalty.unwrap_or_default()),
            }
        });
        Self { members: members.collect(), last_id }
    }
}

fn meaning(rule: &Rule) -> String {
    let key = rule.header().map_or(rule.key.to_string(), |name| format!("header:{name}"));
    format!("{} by {key} /{} /{}", rule.limit.unit, rule.ipv4_prefix, rule.ipv6_prefix)
}
