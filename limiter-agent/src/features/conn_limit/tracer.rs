//! Following the kernel's samples of new connections, to learn where each server's sockets are.

use std::{sync::Arc, thread, time::Duration};

use anyhow::Result;
use limiter_common::open::Sample;
use parking_lot::Mutex;

use super::servers::Servers;
use crate::datapath::{Ring, now};

/// A sample is taken before its packet has met conntrack or a socket, so it may need another look.
const RETRY: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_millis(30);
const IDLE: Duration = Duration::from_secs(1);
const AFTER_A_FAILURE: Duration = Duration::from_secs(10);
/// The kernel drops what does not fit in its ring.
const MOST_PENDING: usize = 32;

pub struct Tracer {
    ring: Ring<Sample>,
    servers: Arc<Mutex<Servers>>,
    /// The samples that need another look.
    pending: Vec<Sample>,
}

impl Tracer {
    pub(super) fn new(ring: Ring<Sample>, servers: Arc<Mutex<Servers>>) -> Self {
        Self { ring, servers, pending: Vec::new() }
    }

    /// Needs a thread of its own.
    pub fn run(&mut self) -> ! {
        loop {
            if let Err(error) = self.turn() {
                log::error!(
                    "cannot find the servers' sockets, so max_open may miss some: {error:#}"
                );
                thread::sleep(AFTER_A_FAILURE);
            }
        }
    }

    fn turn(&mut self) -> Result<()> {
        let Self { ring, servers, pending } = self;
        match pending.len() {
            0 => ring.wait(IDLE)?,
            MOST_PENDING => thread::sleep(RETRY),
            _ => ring.wait(RETRY)?,
        }
        let mut samples = std::mem::take(pending);
        ring.drain(MOST_PENDING - samples.len(), |sample, _| samples.push(sample));
        let mut servers = servers.lock();
        for sample in samples {
            let is_last_look = Duration::from(now() - sample.taken) > PATIENCE;
            if !servers.trace(&sample, is_last_look)? {
                pending.push(sample);
            }
        }
        servers.refresh_if_old()
    }
}
