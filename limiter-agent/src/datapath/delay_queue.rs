//! The kernel's half of what [`limiter_common::queue`] describes.

use std::{
    io,
    sync::atomic::{
        AtomicU64,
        Ordering::{Relaxed, SeqCst},
    },
};

use anyhow::{Context, Result};
use limiter_common::{
    queue::{Queue, RING_BYTES, ROUTES, Route, TICKETS},
    time::Moment,
};

use super::{
    object::Object,
    sys::{Mapped, Ring},
};
use crate::interfaces::Tap;

const SHARED: [&str; 3] = ["QUEUE", "HELD", "TICKETS"];

pub struct DelayQueue {
    object: Object,
    queue: Mapped<Queue<AtomicU64>>,
    routes: Mapped<[[AtomicU64; 3]; ROUTES as usize]>,
    tap: Tap,
}

impl DelayQueue {
    pub(super) fn create() -> Result<Self> {
        let tap = Tap::create().context(
            "a leaky bucket needs a TAP device, from /dev/net/tun; run `modprobe tun`, or give the \
             container that device",
        )?;
        let mut object =
            Object::load(&[("HELD", RING_BYTES), ("ROUTES", ROUTES), ("TICKETS", TICKETS)], &[])?;
        object
            .attach_to_own_device("limiter_release", &tap.name)
            .context("cannot attach to the TAP device that releases delayed packets")?;
        let delays = Self {
            queue: Mapped::new(object.map("QUEUE")?)?,
            routes: Mapped::new(object.map("ROUTES")?)?,
            object,
            tap,
        };
        delays.queue.tap.store(delays.tap.index.into(), SeqCst);
        Ok(delays)
    }

    pub(super) fn share_with(&self, generation: &mut Object) -> Result<()> {
        SHARED.iter().try_for_each(|name| generation.share(name, self.object.map(name)?))
    }

    pub fn ring(&self) -> Result<Ring> {
        Ring::new(self.object.map("HELD")?)
    }

    pub fn lease_until(&self, end: Moment) {
        self.queue.lease_ends.store(end.0, SeqCst);
    }

    pub fn set_drained_at(&self, time: Moment) {
        self.queue.drained_at.store(time.0, SeqCst);
    }

    pub fn set_next_due(&self, due: Option<Moment>) {
        self.queue.next_due.store(due.map_or(u64::MAX, |due| due.0), SeqCst);
    }

    pub fn count_out(&self, weight: u64) {
        self.queue.left.fetch_add(weight, SeqCst);
    }

    /// Writes a frame, behind its virtio-net header, that starts with route number `number`.
    pub fn send(&self, number: u32, route: &Route, frame: &[u8]) -> io::Result<()> {
        let (place, words) = (&self.routes[number as usize], bytemuck::cast::<_, [u64; 3]>(*route));
        place.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
        self.tap.write(frame)
    }
}
