//! This node's side of the settling: from the kernel's notes to reports, and from the fleet's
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
    lane::{Lane, Standing},
    report::{Kind, Report},
};
use crate::datapath::{BucketName, Datapath, Ledger, Ring, now};

/// Enough for a million new keys a second.
const MOST_NOTES: usize = 20_000;

pub struct Books {
    ring: Ring,
    pub backlog: Backlog,
}

/// Every node must choose the same.
pub fn lane_of(name: &BucketName, lanes: usize) -> usize {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytemuck::bytes_of(name));
    (hasher.finish() >> 32) as usize % lanes
}

impl Books {
    pub fn new(datapath: &Datapath, max_keys: u32) -> Result<Self> {
        Ok(Self { ring: datapath.dirty_keys()?, backlog: Backlog::new(max_keys) })
    }

    /// What was spent stays in the buckets, where the next catching up finds it.
    pub fn discard_notes(&mut self) {
        self.ring.drain(10 * MOST_NOTES, |_| {});
    }

    /// Returns how many reports were left out.
    pub fn read_notes(&mut self, ledger: &mut Ledger, lanes: &[Lane]) -> Result<u64> {
        let mut notes: Vec<DirtyKey> = Vec::new();
        let most = MOST_NOTES.min(self.backlog.room());
        self.ring.drain(most, |bytes| notes.push(bytemuck::pod_read_unaligned(bytes)));
        let (mut skipped, now) = (0, now());
        for (note, name, report) in collect(ledger, lanes, Kind::Spent, notes)? {
            if note.first_units == 0
                || note.first_units != report.units
                || report.penalty_ends > now
            {
                self.backlog.add(name, report);
            } else if !self.backlog.add_stranger(name, report, now) {
                skipped += 1;
            }
        }
        Ok(skipped)
    }

    /// Reports on buckets without a note: to catch up on them, or to refill them.
    pub fn report(
        &mut self,
        ledger: &mut Ledger,
        lanes: &[Lane],
        kind: Kind,
        targets: Vec<Target>,
    ) -> Result<()> {
        let since = now();
        let notes = targets.into_iter().map(|target| DirtyKey { target, since, first_units: 0 });
        for (_, name, report) in collect(ledger, lanes, kind, notes.collect())? {
            match kind {
                Kind::Refill => self.backlog.add_first(name, report),
                _ => self.backlog.add(name, report),
            }
        }
        Ok(())
    }
}

fn collect(
    ledger: &mut Ledger,
    lanes: &[Lane],
    kind: Kind,
    notes: Vec<DirtyKey>,
) -> Result<impl Iterator<Item = (DirtyKey, BucketName, Report)>> {
    let (mut named, mut commands) = (Vec::new(), Vec::new());
    for note in notes {
        let Some(account) = ledger.owner_of(&note.target) else { continue };
        named.push((note, account.name_of(&note.target), account.penalty));
        commands.push(account.command(Operation::COLLECT, note.target));
    }
    ledger.run(&mut commands)?;
    // A bucket that has gone has nothing to report, but can be refilled elsewhere.
    let found = named.into_iter().zip(commands).filter(move |(_, collected)| {
        collected.operation != Operation::FAILED || kind == Kind::Refill
    });
    Ok(found.map(move |((note, name, penalty), collected)| {
        let heard = lanes[lane_of(&name, lanes.len())].heard;
        (note, name, Report::new(kind, penalty, &collected, note.since, heard))
    }))
}

/// Brings the kernel's buckets up to the fleet's. Returns how many there was no room for.
pub fn raise(
    ledger: &mut Ledger,
    lane: &Lane,
    standings: &[(BucketName, Standing)],
) -> Result<u64> {
    let Some(clock) = lane.clock() else { return Ok(0) };
    let (mut refills, mut raises, now) = (Vec::new(), Vec::new(), now());
    for (name, standing) in standings {
        let Some(account) = ledger.account(name.digest) else { continue };
        let (target, meter) = (account.target_of(name), account.meter);
        if standing.refilled > lane.heard {
            refills.push(account.command(Operation::REFILL, target));
            // What came before the refill is void.
            raises.retain(|earlier: &Command| earlier.target != target);
        }
        let (full_at, penalty_ends) =
            (clock.to_local(standing.full_at), clock.to_local(standing.penalty_ends));
        if full_at.max(penalty_ends) > now {
            let state = meter.state(full_at, standing.count as u64);
            let penalty_ends = if penalty_ends > now { penalty_ends } else { Moment(0) };
            let bucket = Bucket { state, penalty_ends, unsynced: 0 };
            raises.push(Command { bucket, ..account.command(Operation::RAISE, target) });
        }
    }
    if !refills.is_empty() {
        ledger.refill(&mut refills)?;
    }
    ledger.run(&mut raises)?;
    Ok(raises.iter().filter(|raise| raise.operation == Operation::FAILED).count() as u64)
}
