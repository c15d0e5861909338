//! The thread that takes the kernel's samples as they come.

use std::{io, sync::Arc, thread, time::Duration};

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

pub fn start(mut ring: Ring, servers: Arc<Mutex<Servers>>) -> io::Result<()> {
    let mut pending = Vec::new();
    let run = move || {
        loop {
            if let Err(error) = turn(&mut ring, &mut pending, &servers) {
                log::error!(
                    "cannot find the servers' sockets, so max_open may miss some: {error:#}"
                );
                thread::sleep(AFTER_A_FAILURE);
            }
        }
    };
    thread::Builder::new().name("caps".into()).spawn(run).map(drop)
}

fn turn(ring: &mut Ring, pending: &mut Vec<Sample>, servers: &Mutex<Servers>) -> Result<()> {
    match pending.len() {
        0 => ring.wait(IDLE)?,
        MOST_PENDING => thread::sleep(RETRY),
        _ => ring.wait(RETRY)?,
    }
    let mut samples = std::mem::take(pending);
    ring.drain(MOST_PENDING - samples.len(), |record| {
        samples.push(bytemuck::pod_read_unaligned(record));
    });
    let mut servers = servers.lock();
    for sample in samples {
        let is_last_look = Duration::from(now() - sample.taken) > PATIENCE;
        if !servers.trace(&sample, is_last_look)? {
            pending.push(sample);
        }
    }
    servers.refresh_if_old()
}
