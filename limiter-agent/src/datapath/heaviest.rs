//! The keys that the kernel has refused most, over CPUs and generations, and what users call them.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use ipnet::IpNet;
use limiter_common::{
    counters::List,
    state::{Address, Family, Key, RuleId},
};
use limiter_policy::{Rule, text};

use super::{
    encode::keys::key_label,
    generation::{Current, Generation},
};

/// How many counts are carried over a reload.
const REMEMBERED_KEYS: usize = 4096;

/// Packets by key, the most first.
#[derive(Clone, Default)]
pub(super) struct Tallies(pub Vec<(Key, u64)>);

impl Tallies {
    /// Adds `generation`'s, and keeps the heaviest that are a list's or that `current` has a rule for.
    pub fn plus(&self, generation: &Generation, current: &Generation) -> Result<Self> {
        let mut sums: HashMap<_, _> = self.0.iter().copied().collect();
        for (key, packets) in generation.heavy_keys()? {
            *sums.entry(key).or_default() += packets;
        }
        let is_known = |id| current.table.entry(id).is_some() || List::with_id(id).is_some();
        let mut keys = Vec::from_iter(sums.into_iter().filter(|(key, _)| is_known(key.rule)));
        keys.sort_unstable_by_key(|&(key, packets)| (!packets, key));
        keys.truncate(REMEMBERED_KEYS);
        Ok(Self(keys))
    }
}

/// Names the kernel's rules and keys as the policy in force does.
pub struct Names(Arc<Generation>);

impl Names {
    pub fn new(current: &Current) -> Self {
        Self(current.generation())
    }

    /// `None` for a list, or a rule that is gone.
    pub fn rule(&self, id: RuleId) -> Option<&Rule> {
        self.0.rules().find(|(_, entry)| entry.id == id.of_rule()).map(|(rule, _)| rule)
    }

    /// For the key of a rule or of a list.
    pub fn label(&self, key: &Key) -> String {
        if let Some(rule) = self.rule(key.rule) {
            return key_label(&self.0.policy, rule, key);
        }
        let address = key.address.to_ip(key.family);
        let is_whole = key.family == Family::V4 || Address::is_near_nat64(key.address);
        text::prefix(&if is_whole { address.into() } else { IpNet::new_assert(address, 64) })
    }
}
