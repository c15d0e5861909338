//! Keeping the packets that leaky buckets delay, and releasing each at its time.

mod parcel;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::Result;
use limiter_common::{
    queue::{LEASE, ROUTES},
    time::Moment,
};

use self::parcel::Parcel;
use crate::datapath::{self, DelayLine, Ring, now};

/// The longest sleep, well within the lease.
const HEARTBEAT: Duration = Duration::from_millis(50);

/// Taking and releasing alternate after this many, so that neither starves the other.
const TURN: usize = 256;

#[derive(Default)]
struct Shared {
    stopping: AtomicBool,
    lost: AtomicU64,
}

/// Has a thread of its own, so that nothing else in the agent can make a packet late.
pub struct Courier {
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
}

impl Courier {
    pub fn start(line: Arc<DelayLine>) -> Result<Self> {
        let shared = Arc::new(Shared::default());
        let mut round = Round {
            ring: line.ring()?,
            line,
            shared: shared.clone(),
            waiting: BTreeMap::new(),
            taken: 0,
        };
        round.line.set_next_due(None);
        round.line.lease_until(now() + LEASE);
        let thread = thread::Builder::new().name("courier".into()).spawn(move || {
            if let Err(error) = round.run() {
                log::error!("leaky buckets act as token buckets from now on: {error:#}");
            }
            round.release_everything();
        })?;
        Ok(Self { shared, thread })
    }

    /// Packets that the kernel would not take back.
    pub fn lost(&self) -> u64 {
        self.shared.lost.load(Relaxed)
    }

    /// Delivers what is waiting at once, since its time may be hours away.
    pub fn stop(self) {
        self.shared.stopping.store(true, Relaxed);
        self.thread.join().expect("the courier does not panic");
    }
}

struct Round {
    line: Arc<DelayLine>,
    ring: Ring,
    shared: Arc<Shared>,
    /// By due time, and then by arrival.
    waiting: BTreeMap<(Moment, u64), Parcel>,
    taken: u64,
}

impl Round {
    fn run(&mut self) -> Result<()> {
        while !self.shared.stopping.load(Relaxed) {
            let started = now();
            self.line.lease_until(started + LEASE);
            // Only then is nothing in the ring due before what goes now.
            if self.take() < TURN {
                self.line.set_drained_at(started);
            }
            self.release(started);
            let next = self.next_due().map_or(HEARTBEAT, |due| (due - now()).into());
            if !next.is_zero() {
                self.ring.wait(next.min(HEARTBEAT))?;
            }
        }
        Ok(())
    }

    fn next_due(&self) -> Option<Moment> {
        self.waiting.first_key_value().map(|(&(due, _), _)| due)
    }

    fn take(&mut self) -> usize {
        let mut next_due = self.next_due();
        self.ring.drain(TURN, |record| {
            let parcel = Parcel::new(record);
            // Before it leaves the ring, so that the kernel never misses it in both places.
            if next_due.is_none_or(|next| parcel.due < next) {
                next_due = Some(parcel.due);
                self.line.set_next_due(next_due);
            }
            self.taken += 1;
            self.waiting.insert((parcel.due, self.taken), parcel);
        })
    }

    fn release(&mut self, through: Moment) {
        for _ in 0..TURN {
            let Some(first) = self.waiting.first_entry().filter(|first| first.key().0 <= through)
            else {
                return;
            };
            let ((_, arrival), mut parcel) = first.remove_entry();
            let (number, route) = ((arrival % u64::from(ROUTES)) as u32, parcel.route);
            if let Err(error) = self.line.send(number, &route, parcel.by_route(number))
                && self.shared.lost.fetch_add(1, Relaxed) == 0
            {
                log::error!("a delayed packet was lost ({error}); more are counted as held_lost");
            }
            self.line.count_out(parcel.weight);
            self.line.set_next_due(self.next_due());
        }
    }

    fn release_everything(&mut self) {
        self.line.lease_until(Moment(0));
        datapath::wait_for_running_programs();
        while self.take() > 0 || !self.waiting.is_empty() {
            self.release(Moment(u64::MAX));
        }
    }
}
