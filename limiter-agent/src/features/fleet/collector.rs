//! This node's side of syncing: from the kernel's dirty keys to reports, and from the fleet's
//! buckets back into the kernel's.

use std::hash::Hasher;

use anyhow::Result;
use limiter_common::{
    command::{Command, Operation, Target},
    fleet::DirtyKey,
    state::Bucket,
    time::Moment,
};

use super::{
    backlog::Backlog,
    report::{SyncKind, SyncReport},
    shard::{FleetBucket, Shard},
};
use crate::datapath::{BucketName, Ring, SharedBuckets, SharedGuard, now};

/// Enough for a million new keys a second.
const MOST_DIRTY_KEYS: usize = 20_000;

pub struct Collector {
    ring: Ring<DirtyKey>,
    pub backlog: Backlog,
}

/// Every node must choose the same.
pub fn shard_of(name: &BucketName, shards: usize) -> usize {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytemuck::bytes_of(name));
    (hasher.finish() >> 32) as usize % shards
}

impl Collector {
    pub fn new(buckets: &SharedBuckets, max_keys: u32) -> Result<Self> {
        Ok(Self { ring: buckets.dirty_keys()?, backlog: Backlog::new(max_keys) })
    }

    /// What was spent stays in the buckets, where the next catching up finds it.
    pub fn discard_dirty_keys(&mut self) {
        self.ring.drain(10 * MOST_DIRTY_KEYS, |_, _| {});
    }

    /// Returns how many reports were left out.
    pub fn read_dirty_keys(&mut self, buckets: &SharedGuard, shards: &[Shard]) -> Result<u64> {
        let mut dirty_keys: Vec<DirtyKey> = Vec::new();
        let most = MOST_DIRTY_KEYS.min(self.backlog.room());
        self.ring.drain(most, |dirty, _| dirty_keys.push(dirty));
        let (mut skipped, now) = (0, now());
        for (dirty, name, report) in collect(buckets, shards, SyncKind::Spent, dirty_keys)? {
            if dirty.first_units == 0
                || dirty.first_units != report.units
                || report.penalty_ends > now
            {
                self.backlog.add(name, report);
            } else if !self.backlog.add_stranger(name, report, now) {
                skipped += 1;
            }
        }
        Ok(skipped)
    }

    /// Reports on buckets that are not dirty: to catch up on them, or to refill them.
    pub fn report(
        &mut self,
        buckets: &SharedGuard,
        shards: &[Shard],
        kind: SyncKind,
        targets: Vec<Target>,
    ) -> Result<()> {
        let since = now();
        let dirty_keys =
            targets.into_iter().map(|target| DirtyKey { target, since, first_units: 0 });
        for (_, name, report) in collect(buckets, shards, kind, dirty_keys.collect())? {
            match kind {
                SyncKind::Refill => self.backlog.add_first(name, report),
                _ => self.backlog.add(name, report),
            }
        }
        Ok(())
    }
}

fn collect(
    buckets: &SharedGuard,
    shards: &[Shard],
    kind: SyncKind,
    dirty_keys: Vec<DirtyKey>,
) -> Result<impl Iterator<Item = (DirtyKey, BucketName, SyncReport)>> {
    let (mut named, mut commands) = (Vec::new(), Vec::new());
    for dirty in dirty_keys {
        let Some(rule) = buckets.owner_of(&dirty.target) else { continue };
        named.push((dirty, rule.name_of(&dirty.target), rule.penalty));
        commands.push(rule.command(Operation::COLLECT, dirty.target));
    }
    buckets.run(&mut commands)?;
    // A bucket that has gone has nothing to report, but can be refilled elsewhere.
    let found = named.into_iter().zip(commands).filter(move |(_, collected)| {
        collected.operation != Operation::FAILED || kind == SyncKind::Refill
    });
    Ok(found.map(move |((dirty, name, penalty), collected)| {
        let heard = shards[shard_of(&name, shards.len())].heard;
        (dirty, name, SyncReport::new(kind, penalty, &collected, dirty.since, heard))
    }))
}

/// Brings the kernel's buckets up to the fleet's. Returns how many there was no room for.
pub fn raise(
    buckets: &SharedGuard,
    shard: &Shard,
    fleet_buckets: &[(BucketName, FleetBucket)],
) -> Result<u64> {
    let Some(clock) = shard.clock() else { return Ok(0) };
    let (mut refills, mut raises, now) = (Vec::new(), Vec::new(), now());
    for (name, fleet) in fleet_buckets {
        let Some(rule) = buckets.rule(name.digest) else { continue };
        let (target, meter) = (rule.target_of(name), rule.meter);
        if fleet.refilled > shard.heard {
            refills.push(rule.command(Operation::REFILL, target));
            // What came before the refill is void.
            raises.retain(|earlier: &Command| earlier.target != target);
        }
        let (full_at, penalty_ends) =
            (clock.to_local(fleet.full_at), clock.to_local(fleet.penalty_ends));
        if full_at.max(penalty_ends) > now {
            let state = meter.state(full_at, fleet.count as u64);
            let penalty_ends = if penalty_ends > now { penalty_ends } else { Moment(0) };
            let bucket = Bucket { state, refusal_ends: penalty_ends, unsynced: 0 };
            raises.push(Command { bucket, ..rule.command(Operation::RAISE, target) });
        }
    }
    if !refills.is_empty() {
        buckets.refill(&mut refills)?;
    }
    buckets.run(&mut raises)?;
    Ok(raises.iter().filter(|raise| raise.operation == Operation::FAILED).count() as u64)
}
