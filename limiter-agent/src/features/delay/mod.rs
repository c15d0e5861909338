//! Keeping the packets that leaky buckets delay, and releasing each at its time.

mod held_frame;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use limiter_common::{
    queue::{LEASE, ROUTES},
    time::Moment,
};
use parking_lot::Mutex;

use self::held_frame::HeldFrame;
use crate::datapath::{self, DelayQueue, Ring, now};
use limiter_common::queue::Held;

/// The longest sleep, well within the lease.
const HEARTBEAT: Duration = Duration::from_millis(50);

/// Taking and releasing alternate after this many, so that neither starves the other.
const TURN: usize = 256;

/// A clone is a handle on the same packets.
#[derive(Clone)]
pub struct Releaser {
    queue: Arc<DelayQueue>,
    stopping: Arc<AtomicBool>,
    /// Locked for as long as [`Releaser::run`] runs.
    scheduler: Arc<Mutex<Scheduler>>,
}

impl Releaser {
    /// `lost` counts the packets that the kernel would not take back.
    pub fn new(queue: Arc<DelayQueue>, lost: Arc<AtomicU64>) -> Result<Self> {
        let stopping = Arc::new(AtomicBool::new(false));
        let scheduler = Scheduler {
            ring: queue.ring()?,
            queue: queue.clone(),
            stopping: stopping.clone(),
            lost,
            waiting: BTreeMap::new(),
            taken: 0,
        };
        scheduler.queue.set_next_due(None);
        scheduler.queue.lease_until(now() + LEASE);
        Ok(Self { queue, stopping, scheduler: Arc::new(scheduler.into()) })
    }

    /// Releases packets until [`Releaser::stop`]. It needs a thread of its own, so that nothing else in
    /// the agent can make a packet late.
    pub fn run(&self) -> Result<()> {
        self.scheduler.lock().run()
    }

    /// Makes the TAP device again if it has gone. Call it often: without the device no packet is held.
    pub fn repair(&self) -> Result<()> {
        self.queue.repair()
    }

    /// Delivers every waiting packet at once, since its time may be hours away. This works even if
    /// the thread has died.
    pub fn stop(self) {
        self.stopping.store(true, Relaxed);
        self.scheduler.lock().release_everything();
    }
}

struct Scheduler {
    queue: Arc<DelayQueue>,
    ring: Ring<Held>,
    stopping: Arc<AtomicBool>,
    lost: Arc<AtomicU64>,
    /// By due time, and then by arrival.
    waiting: BTreeMap<(Moment, u64), HeldFrame>,
    taken: u64,
}

impl Scheduler {
    fn run(&mut self) -> Result<()> {
        while !self.stopping.load(Relaxed) {
            let started = now();
            self.queue.lease_until(started + LEASE);
            // Only then is nothing in the ring due before what goes now.
            if self.take() < TURN {
                self.queue.set_drained_at(started);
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
        self.ring.drain(TURN, |held, bytes| {
            let frame = HeldFrame::new(held, bytes);
            // Before it leaves the ring, so that the kernel never misses it in both places.
            if next_due.is_none_or(|next| frame.due < next) {
                next_due = Some(frame.due);
                self.queue.set_next_due(next_due);
            }
            self.taken += 1;
            self.waiting.insert((frame.due, self.taken), frame);
        })
    }

    fn release(&mut self, through: Moment) {
        for _ in 0..TURN {
            let Some(first) = self.waiting.first_entry().filter(|first| first.key().0 <= through)
            else {
                return;
            };
            let ((_, arrival), mut frame) = first.remove_entry();
            let (number, route) = ((arrival % u64::from(ROUTES)) as u32, frame.route);
            let bytes = frame.by_route(number);
            let send = || self.queue.send(number, &route, bytes);
            if let Err(error) =
                send().or_else(|error| self.queue.repair().map_or(Err(error), |()| send()))
                && self.lost.fetch_add(1, Relaxed) == 0
            {
                log::error!("a delayed packet was lost ({error}); more are counted as held_lost");
            }
            self.queue.count_out(frame.weight);
            self.queue.set_next_due(self.next_due());
        }
    }

    fn release_everything(&mut self) {
        self.queue.lease_until(Moment(0));
        datapath::wait_for_running_programs();
        while self.take() > 0 || !self.waiting.is_empty() {
            self.release(Moment(u64::MAX));
        }
    }
}
