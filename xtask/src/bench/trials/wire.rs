//! A client and a server whose cards are TAP devices, and the threads that carry frames between them.
//!
//! Each thread delivers on the receiver's CPU and ahead of its processes, as a card's interrupt does.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use anyhow::Result;
use limiter_testbed::frames::{CLIENT_MAC, SERVER_MAC};
use limiter_testbed::{Family::V4, Link, Namespace, Pair, Tap, cpus};
use nix::unistd::gettid;

use super::wrk::Cpus;

pub struct Wire {
    pub pair: Pair,
    pub server_card: Tap,
    client_card: Tap,
}

impl Wire {
    pub fn new() -> Result<Self> {
        let (client, server) = (Namespace::new()?, Namespace::new()?);
        let client_card = Tap::new(&client, "client0", CLIENT_MAC)?;
        let server_card = Tap::new(&server, "server0", SERVER_MAC)?;
        let link = Link::over(&client, "client0", &server, "server0", 0)?;
        Ok(Self { pair: Pair { client, server, link }, server_card, client_card })
    }

    /// Carries IPv4 between the client and the server while `work` runs. Replies to other addresses are discarded.
    pub fn carrying<T>(&self, cpus: Cpus, work: impl FnOnce() -> Result<T>) -> Result<T> {
        const IPV4_DESTINATION: std::ops::Range<usize> = 30..34;
        let is_over = AtomicBool::new(false);
        let carry = |from: &Tap, to: &Tap, receiver: IpAddr, cpu| {
            let IpAddr::V4(receiver) = receiver else { unreachable!("the wire is for IPv4") };
            self.act_as_interrupt(cpu)?;
            let mut buffer = [0; 2048];
            while !is_over.load(Relaxed) {
                if let Some(frame) = from.take(&mut buffer)?
                    && frame.get(IPV4_DESTINATION) == Some(&receiver.octets())
                {
                    to.deliver(frame)?;
                }
            }
            anyhow::Ok(())
        };
        let (link, client, server) = (&self.pair.link, &self.client_card, &self.server_card);
        thread::scope(|scope| {
            let threads = [
                scope.spawn(|| carry(client, server, link.server_ip(V4), cpus.server)),
                scope.spawn(|| carry(server, client, link.client_ip(V4, 0), cpus.client)),
            ];
            let result = work();
            is_over.store(true, Relaxed);
            threads.into_iter().try_for_each(|thread| thread.join().expect("no panic")).and(result)
        })
    }

    /// Keeps the calling thread on `cpu`, at the highest ordinary priority.
    pub fn act_as_interrupt(&self, cpu: usize) -> Result<()> {
        cpus::pin(cpu)?;
        self.pair.client.exec("renice", &format!("--priority -20 --pid {}", gettid())).map(drop)
    }
}
