//! What this node has to tell the fleet about one bucket.

use limiter_common::{
    command::Command,
    fleet::units_in,
    meter::Meter,
    state::Bucket,
    time::{Moment, Span},
};

use super::clock::Microseconds;

/// Spending that began longer ago than this is taken to have gone on until now.
const HORIZON: Span = Span(Span::SECOND.0 / 4);

/// The numbers are those of `sync.lua`.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum SyncKind {
    Spent = 0,
    /// Spent while out of touch. It can empty the fleet's bucket, but leaves no debt.
    CatchUp = 1,
    Refill = 2,
}

#[derive(Clone, Copy, Debug)]
pub struct SyncReport {
    pub kind: SyncKind,
    pub meter: Meter,
    /// The rule's.
    pub penalty: Span,
    /// When the first of `units` was spent.
    pub since: Moment,
    pub units: u64,
    /// The node's own bucket. The fleet's is no fuller, whatever reports were lost.
    pub full_at: Moment,
    pub count: u64,
    pub penalty_ends: Moment,
    /// The node knew of every refill up to this time.
    pub heard: Microseconds,
}

impl SyncReport {
    pub fn new(
        kind: SyncKind,
        penalty: Span,
        collected: &Command,
        since: Moment,
        heard: Microseconds,
    ) -> Self {
        let Command {
            meter, bucket: Bucket { state, refusal_ends: penalty_ends, unsynced }, ..
        } = *collected;
        let ((full_at, count), units) = (meter.parts(state), units_in(unsynced));
        Self { kind, meter, penalty, since, units, full_at, count, penalty_ends, heard }
    }

    /// Takes in a later report on the same bucket.
    pub fn absorb(&mut self, later: Self) {
        let units = if later.kind == SyncKind::Refill { 0 } else { self.units + later.units };
        *self = Self { kind: self.kind.max(later.kind), since: self.since, units, ..later };
    }

    /// How long a bucket takes to fill. A refill must outlast a penalty as well.
    pub fn depth(&self) -> Span {
        let penalty = if self.kind == SyncKind::Refill { self.penalty } else { Span::ZERO };
        self.meter.depth().max(penalty)
    }

    pub fn start(&self, now: Moment) -> Moment {
        self.since.max(Moment(now.0.saturating_sub(HORIZON.0)))
    }

    /// What a bucket's units cost, less whatever it had won back before [`Self::start`].
    pub fn cost(&self, now: Moment) -> Span {
        self.meter.time_for(self.units).min(self.full_at - self.start(now))
    }
}
