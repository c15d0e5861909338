//! Looking at, and refilling, the buckets of one address, and finding the penalties.

use std::{cmp::Reverse, collections::BinaryHeap, net::IpAddr, sync::Arc, time::Duration};

use anyhow::Result;
use ipnet::IpNet;
use limiter_common::{
    command::{Operation, Target},
    meter::{Decision, Meter},
    networks::PREFIX_LENGTHS,
    state::{Bucket, Key},
};
use limiter_policy::{KeyBy, Policy, Rule};

use super::{
    encode::keys::{buckets_of, key_label, target_of},
    generation::Current,
    open::OwnSegments,
    rule_table::RuleEntry,
    store::Store,
};

pub struct Level {
    pub rule: String,
    pub key: String,
    pub is_for_quic: bool,
    /// Zero under a rule with no rate.
    pub capacity: u64,
    pub available: f64,
    pub full_in: Duration,
    /// Until it has a token.
    pub wait: Duration,
    /// `wait` is that of `new_key_rate`, since the key has no bucket.
    pub is_over_new_key_rate: bool,
    /// The same for a source that the rule does not prefer, if it has a `prefer`.
    pub wait_unless_preferred: Option<Duration>,
    /// The network whose bucket it shares under `per_network`, and how long until that has a token.
    pub network: Option<(IpNet, Duration)>,
    pub penalty_left: Duration,
    pub dry_run: bool,
    pub is_refillable: bool,
}

pub struct Penalised {
    pub rule: String,
    pub key: String,
    pub is_for_quic: bool,
    pub left: Duration,
}

#[derive(Clone)]
pub struct Buckets {
    store: Arc<Store>,
    current: Current,
}

impl Buckets {
    pub(super) fn new(store: Arc<Store>, current: Current) -> Self {
        Self { store, current }
    }

    /// Only one of these may last at a time.
    pub fn allow_own_segments(&self) -> OwnSegments {
        OwnSegments::allow(self.store.clone())
    }

    /// Under each rule that applies to `address`. A bucket for QUIC is left out while it is as good as new,
    /// unless the rule counts nothing else.
    pub fn levels(&self, address: IpAddr) -> Result<Vec<Level>> {
        let (generation, mut levels) = (self.current.generation(), Vec::new());
        for (rule, entry) in generation.rules() {
            let is_only_quic = rule.counts_quic() && rule.protocols.single().is_some();
            for target in buckets_of(&generation.policy, rule, entry, address) {
                let level = self.level(&generation.policy, (rule, entry), target)?;
                let network_wait = level.network.map(|(_, wait)| wait).unwrap_or_default();
                let is_in_use =
                    !(level.full_in + level.wait + level.penalty_left + network_wait).is_zero();
                if level.is_for_quic == is_only_quic || (level.is_for_quic && is_in_use) {
                    levels.push(level);
                }
            }
        }
        Ok(levels)
    }

    fn level(
        &self,
        policy: &Policy,
        (rule, entry): (&Rule, &RuleEntry),
        target: Target,
    ) -> Result<Level> {
        let (key, is_for_quic) = (&target.key, target.key.rule.is_for_quic());
        let new_keys = Target::budget(entry.budget + u16::from(!is_for_quic));
        let mut read = [target, new_keys].map(|it| entry.command(Operation::READ, it));
        self.store.run(&mut read)?;
        let Bucket { state, refusal_ends, .. } = read[0].bucket;
        let (meter, now) = (entry.meter, self.store.clock.now());
        let capacity = rule.limit.map_or(0, |_| meter.capacity());
        let wait = |meter: Meter, state| match meter.charge(state, 1, now) {
            Decision::Refuse { until } => (until - now).into(),
            Decision::Admit { .. } => Duration::ZERO,
        };
        let new_keys = entry.new_keys.filter(|_| read[0].operation == Operation::FAILED);
        let wait_as_new = new_keys.map_or(Duration::ZERO, |it| wait(it, read[1].bucket.state));
        let family = key.family.index();
        let network = rule.per_network.filter(|_| rule.limits_networks()[family]).map(|it| {
            let prefix = IpNet::new_assert(key.address.to_ip(key.family), PREFIX_LENGTHS[family]);
            (
                prefix.trunc(),
                wait(it.meter, self.store.networks.state(key, entry.salt(), &it.meter)),
            )
        });
        Ok(Level {
            rule: rule.name.clone(),
            key: key_label(policy, rule, key),
            is_for_quic,
            capacity,
            available: (capacity as f64 - meter.spent(state, now)).max(0.0),
            full_in: meter.time_to_full(state, now).into(),
            wait: wait(meter, state).max(wait_as_new),
            wait_unless_preferred: rule
                .prefer
                .as_ref()
                .map(|_| (meter.spares_half_at(state, 1) - now).into()),
            is_over_new_key_rate: !wait_as_new.is_zero(),
            network,
            penalty_left: (refusal_ends - now).into(),
            dry_run: rule.dry_run,
            is_refillable: rule.key != KeyBy::All,
        })
    }

    pub fn penalty_left(&self, key: Key) -> Result<Duration> {
        let generation = self.current.generation();
        let Some((rule, entry)) =
            generation.rules().find(|(_, entry)| entry.id == key.rule.of_rule())
        else {
            return Ok(Duration::ZERO);
        };
        let mut read = [entry.command(Operation::READ, target_of(rule, entry, key))];
        self.store.run(&mut read)?;
        Ok((read[0].bucket.refusal_ends - self.store.clock.now()).into())
    }

    /// The `most` that last longest, and how many there are in all.
    pub fn penalties(&self, most: usize) -> Result<(Vec<Penalised>, u64)> {
        let (generation, now) = (self.current.generation(), self.store.clock.now());
        let penalising: Vec<_> =
            generation.rules().filter(|(rule, _)| rule.penalty.is_some()).collect();
        let (mut longest, mut count) = (BinaryHeap::new(), 0);
        let mut add = |key: Key, left: Duration| {
            let rule = penalising.iter().position(|(_, entry)| entry.id == key.rule.of_rule());
            if let Some(rule) = rule.filter(|_| !left.is_zero()) {
                count += 1;
                longest.push(Reverse((left, rule, key)));
                if longest.len() > most {
                    longest.pop();
                }
            }
        };
        for (_, entry) in penalising.iter().filter(|(rule, _)| rule.key == KeyBy::All) {
            let key = Key { rule: entry.id, ..Key::NOBODY };
            add(key, self.penalty_left(key)?);
        }
        if !penalising.is_empty() {
            self.store.for_each(|key, bucket| {
                add(key, (bucket.refusal_ends - now).into());
                anyhow::Ok(())
            })?;
        }
        let named = longest.into_sorted_vec().into_iter().map(|Reverse((left, rule, key))| {
            let (rule, _): (&Rule, _) = penalising[rule];
            Penalised {
                rule: rule.name.clone(),
                key: key_label(&generation.policy, rule, &key),
                is_for_quic: key.rule.is_for_quic(),
                left,
            }
        });
        Ok((named.collect(), count))
    }

    /// Leaves alone the buckets that everyone shares. Returns the others.
    pub fn refill(&self, address: IpAddr) -> Result<Vec<Target>> {
        let generation = self.current.generation();
        let own = generation.rules().filter(|(rule, _)| rule.key != KeyBy::All);
        let refills = own.flat_map(|(rule, entry)| {
            buckets_of(&generation.policy, rule, entry, address)
                .map(|it| entry.command(Operation::REFILL, it))
        });
        let mut refills: Vec<_> = refills.collect();
        self.store.refill(&mut refills)?;
        Ok(refills.iter().map(|refill| refill.target).collect())
    }
}
