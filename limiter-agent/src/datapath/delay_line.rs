//! The kernel's half of what [`limiter_common::queue`] describes.

use std::{
    io,
    mem::offset_of,
    sync::{
        Mutex,
        atomic::{
            AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
};

use anyhow::{Context, Result};
use limiter_common::{
    queue::{Queue, RING_BYTES, ROUTES, Route, TICKETS},
    time::Moment,
};

use super::{Ring, object::Object, sys::Mapped};
use crate::interfaces::Tap;

const SHARED: [&str; 3] = ["QUEUE", "HELD", "TICKETS"];

pub struct DelayLine {
    object: Mutex<Object>,
    queue: Mapped,
    routes: Mapped,
    tap: Tap,
}

impl DelayLine {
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
        let line = Self {
            queue: Mapped::new(object.map("QUEUE")?, size_of::<Queue>())?,
            routes: Mapped::new(object.map("ROUTES")?, ROUTES as usize * size_of::<Route>())?,
            object: object.into(),
            tap,
        };
        line.field(offset_of!(Queue, tap)).store(line.tap.index.into(), SeqCst);
        Ok(line)
    }

    pub(super) fn share_with(&self, generation: &Object) -> Result<()> {
        let object = self.object.lock().unwrap();
        SHARED.iter().try_for_each(|name| generation.share(name, object.map(name)?))
    }

    pub fn ring(&self) -> Result<Ring> {
        Ring::new(self.object.lock().unwrap().map("HELD")?)
    }

    fn field(&self, offset: usize) -> &AtomicU64 {
        &self.queue.words()[offset / size_of::<u64>()]
    }

    pub fn lease_until(&self, end: Moment) {
        self.field(offset_of!(Queue, lease_ends)).store(end.0, SeqCst);
    }

    pub fn set_drained_at(&self, time: Moment) {
        self.field(offset_of!(Queue, drained_at)).store(time.0, SeqCst);
    }

    pub fn set_next_due(&self, due: Option<Moment>) {
        self.field(offset_of!(Queue, next_due)).store(due.map_or(u64::MAX, |due| due.0), SeqCst);
    }

    pub fn count_out(&self, weight: u64) {
        self.field(offset_of!(Queue, left)).fetch_add(weight, SeqCst);
    }

    /// Writes a frame, behind its virtio-net header, that starts with route number `number`.
    pub fn send(&self, number: u32, route: &Route, frame: &[u8]) -> io::Result<()> {
        let words: &[u64] = bytemuck::cast_slice(std::slice::from_ref(route));
        let place = &self.routes.words()[number as usize * words.len()..];
        place.iter().zip(words).for_each(|(place, &word)| place.store(word, Relaxed));
        self.tap.write(frame)
    }
}
