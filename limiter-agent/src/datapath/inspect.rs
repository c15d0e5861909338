//! Looking at, and refilling, the buckets of one address; and who is refused most.

use std::{collections::HashMap, net::IpAddr, time::Duration};

use anyhow::Result;
use limiter_common::{
    command::{Command, Operation, Target},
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
            let mut read = [member.command(Operation::READ, target)];
            Some(self.tables.buckets.run(&mut read).map(|()| {
                let (Bucket { state, penalty_ends, .. }, now) = (read[0].bucket, self.now());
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
        standings.collect()
    }

    /// Leaves alone the buckets that everyone shares. Returns the others.
    pub fn refill(&self, address: IpAddr) -> Result<Vec<Target>> {
        let generation = self.generation();
        let own = generation.rules().filter(|(rule, _)| rule.key != KeyBy::All);
        let refills = own.filter_map(|(rule, member)| {
            let target = bucket_of(&generation.policy, rule, member, address)?;
            Some(member.command(Operation::REFILL, target))
        });
        let mut refills: Vec<_> = refills.collect();
        self.run_refills(&mut refills)?;
        Ok(refills.iter().map(|refill| refill.target).collect())
    }

    pub(super) fn run_refills(&self, refills: &mut [Command]) -> Result<()> {
        self.tables.buckets.run(refills)?;
        self.tables.signals.invalidate_cache();
        Ok(())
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
