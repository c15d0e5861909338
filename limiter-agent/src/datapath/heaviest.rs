//! The keys and hosts that the kernel has counted most, over CPUs and generations.

use limiter_common::heavy::HeavyTable;
use std::{collections::HashMap, net::IpAddr, sync::Arc};

use anyhow::Result;
use limiter_common::state::Key;
use limiter_policy::{KeyBy, Rule};

use super::{
    encode::keys::{key_label, key_of},
    generation::Generation,
};

/// How many of a table's counts are carried over a reload.
const REMEMBERED_KEYS: usize = 4096;

/// Packets by key, the most first.
#[derive(Clone, Default)]
pub(super) struct Tallies(pub Vec<(Key, u64)>);

impl Tallies {
    /// Adds `generation`'s, and keeps the heaviest that `current` has a rule for.
    pub fn plus(
        &self,
        table: HeavyTable,
        generation: &Generation,
        current: &Generation,
    ) -> Result<Self> {
        let mut sums: HashMap<_, _> = self.0.iter().copied().collect();
        for (key, packets) in generation.heavy_keys(table)? {
            *sums.entry(key).or_default() += packets;
        }
        let kept = sums.into_iter().filter(|(key, _)| current.table.entry(key.rule).is_some());
        let mut keys: Vec<_> = kept.collect();
        keys.sort_unstable_by_key(|&(key, packets)| (!packets, key));
        keys.truncate(REMEMBERED_KEYS);
        Ok(Self(keys))
    }
}

pub struct Heaviest {
    pub(super) generation: Arc<Generation>,
    /// With their packets, the most first.
    pub keys: Vec<(Key, u64)>,
}

impl Heaviest {
    pub fn rule(&self, key: &Key) -> Option<&Rule> {
        self.generation.rules().find(|(_, entry)| entry.id == key.rule).map(|(rule, _)| rule)
    }

    pub fn label(&self, rule: &Rule, key: &Key) -> String {
        key_label(&self.generation.policy, rule, key)
    }

    /// For a table of hosts: up to `most` of those behind each key.
    pub fn by_key(&self, most: usize) -> HashMap<Key, Vec<(IpAddr, u64)>> {
        let mut hosts = HashMap::<_, Vec<_>>::new();
        for (host, packets) in &self.keys {
            let address = host.address.to_ip(host.family);
            let rule = self
                .rule(host)
                .filter(|rule| !matches!(rule.key, KeyBy::Destination | KeyBy::Header));
            let key =
                rule.and_then(|rule| key_of(&self.generation.policy, rule, host.rule, address));
            if let Some(known) =
                key.map(|key| hosts.entry(key).or_default()).filter(|it| it.len() < most)
            {
                known.push((address, *packets));
            }
        }
        hosts
    }
}
