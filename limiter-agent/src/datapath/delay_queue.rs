//! The kernel's half of what [`limiter_common::queue`] describes.
//!
//! Ordering: the queue's words change by `SeqCst` accesses, and so in the order of the calls. A route needs
//! none: the program that reads it runs inside the write to the TAP device, or behind one of the kernel's
//! queues.

use std::{
    io,
    sync::atomic::{
        AtomicU64,
        Ordering::{Relaxed, SeqCst},
    },
};

use anyhow::{Context, Result};
use limiter_common::{
    queue::{self, Held, Queue, Route},
    time::Moment,
};
use parking_lot::Mutex;

use super::{
    declared::{HELD, Maps, QUEUE, ROUTES, TICKETS},
    object::Object,
    sys::{Mapped, Ring},
};
use crate::host::interfaces::Tap;

const SHARED: [&str; 3] = [QUEUE.name, HELD.name, TICKETS.name];

pub struct DelayQueue {
    object: Mutex<Object>,
    queue: Mapped<Queue<AtomicU64>>,
    routes: Mapped<[[AtomicU64; 3]; queue::ROUTES as usize]>,
    tap: Mutex<Tap>,
}

fn make_tap(object: &mut Object) -> Result<Tap> {
    let tap = Tap::create().context(
        "a leaky bucket needs a TAP device, from /dev/net/tun; run `modprobe tun`, or give the \
         container that device",
    )?;
    object
        .attach_to_own_device("limiter_release", &tap.name)
        .context("cannot attach to the TAP device that releases delayed packets")?;
    Ok(tap)
}

impl DelayQueue {
    pub(super) fn create() -> Result<Self> {
        let mut object = Object::load(
            &[
                (HELD.name, queue::RING_BYTES),
                (ROUTES.name, queue::ROUTES),
                (TICKETS.name, queue::TICKETS),
            ],
            &[],
        )?;
        let tap = make_tap(&mut object)?;
        let queue = object.mapped(QUEUE)?;
        queue.tap.store(tap.index.into(), SeqCst);
        let routes = Mapped::new(object.map(ROUTES.name)?)?;
        Ok(Self { queue, routes, object: object.into(), tap: tap.into() })
    }

    /// Undoes what someone has done to the TAP device.
    pub fn repair(&self) -> Result<()> {
        let mut tap = self.tap.lock();
        if !tap.revive()? {
            let gone = std::mem::replace(&mut *tap, make_tap(&mut self.object.lock())?);
            self.queue.tap.store(tap.index.into(), SeqCst);
            log::warn!(
                "{}, which gives delayed packets back, had gone; made {}",
                gone.name,
                tap.name
            );
        }
        Ok(())
    }

    pub(super) fn share_with(&self, generation: &mut Object) -> Result<()> {
        let object = self.object.lock();
        SHARED.iter().try_for_each(|name| generation.share(name, object.map(name)?))
    }

    pub fn ring(&self) -> Result<Ring<Held>> {
        self.object.lock().open(HELD)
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
        self.tap.lock().write(frame)
    }
}
