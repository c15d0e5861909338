//! Looking at, and refilling, the buckets of one address; and who is refused most.

use std::{collections::HashMap, net::IpAddr, time::Duration};

use anyhow::Result;
use limiter_common::{
    order::{Operation, Order, Target},
    state::{Bucket, Key},
};

use super::{
    Datapath,
    generation::Generation,
    keys::{bucket_of, key_label},
};
use crate::policy::KeyBy;

/// How many keys' refusals are carried over a reload.
const REMEMBERED_KEYS: usize = 4096;

pub struct Standing {
    pub rule: String,
    pub key: String,
    pub capacity: u64,
    pub available: f64,
    pub full_in: Duration,
    pub penalty_left: Duration,
}

pub struct Refused {
    pub rule: String,
    pub key: String,
    /// At least this many packets.
    pub packets: u64,
}

/// Lower bounds on refusals, by key.
#[derive(Clone, Default)]
pub(super) struct Refusals(HashMap<Key, u64>);

impl Refusals {
    /// Adds `generation`'s, and keeps the heaviest that `current` has a rule for.
    pub fn plus(mut self, generation: &Generation, current: &Generation) -> Result<Self> {
        for cpu in generation.per_cpu()? {
            cpu.heavy.iter().for_each(|(key, packets)| *self.0.entry(key).or_default() += packets);
        }
        self.0.retain(|key, _| current.roster.member(key.rule).is_some());
        Ok(Self(self.sorted().into_iter().take(REMEMBERED_KEYS).collect()))
    }

    fn sorted(self) -> Vec<(Key, u64)> {
        let mut keys: Vec<_> = self.0.into_iter().collect();
        keys.sort_unstable_by_key(|&(key, packets)| (!packets, key));
        keys
    }
}

impl Datapath {
    /// Under each rule that applies to `address`.
    pub fn standings(&self, address: IpAddr) -> Result<Vec<Standing>> {
        let generation = self.generation();
        let standings = generation.rules().filter_map(|(rule, member)| {
            let target = bucket_of(&generation.policy, rule, member, address)?;
            Some(self.tables.bucket(target).map(|bucket| {
                let (Bucket { state, penalty_ends, .. }, now) =
                    (bucket.unwrap_or_default(), self.now());
                let meter = member.meter;
                Standing {
                    rule: rule.name.clone(),
                    key: key_label(&generation.policy, rule, &target.key),
                    capacity: meter.capacity(),
                    available: (meter.capacity() as f64 - meter.spent(state, now)).max(0.0),
                    full_in: meter.time_to_full(state, now).into(),
                    penalty_left: (penalty_ends - now).into(),
                }
            }))
        });
        Ok(standings.collect::<Result<_, _>>()?)
    }

    /// Leaves alone the buckets that everyone shares. Returns each rule's name with the bucket.
    pub fn refill(&self, address: IpAddr) -> Result<Vec<(String, Target)>> {
        let generation = self.generation();
        let own = generation.rules().filter(|(rule, _)| rule.key != KeyBy::All).filter_map(
            |(rule, member)| {
                Some((rule.name.clone(), bucket_of(&generation.policy, rule, member, address)?))
            },
        );
        let own: Vec<_> = own.collect();
        self.refill_buckets(own.iter().map(|&(_, target)| target))?;
        Ok(own)
    }

    pub(super) fn refill_buckets(
        &self,
        targets: impl Iterator<Item = Target>,
    ) -> std::io::Result<()> {
        let refills = targets.map(|target| Order::new(Operation::REFILL, target, 0, 0));
        self.tables.carry_out(&refills.chain([Order::VOID_MARKS]).collect::<Vec<_>>())
    }

    /// The heaviest first.
    pub fn most_refused(&self) -> Result<Vec<Refused>> {
        let (generation, earlier) = {
            let live = self.live();
            (live.generation.clone(), live.refusals.clone())
        };
        let keys = earlier.plus(&generation, &generation)?.sorted().into_iter().filter_map(
            |(key, packets)| {
                let (rule, _) = generation.rules().find(|(_, member)| member.id == key.rule)?;
                Some(Refused {
                    rule: rule.name.clone(),
                    key: key_label(&generation.policy, rule, &key),
                    packets,
                })
            },
        );
        Ok(keys.collect())
    }
}
