//! Traffic over a [`Pair`] that needs no agent's counters to tell what became of it.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::{Family, Link, Pair, UdpSink, wait_until};

const FENCE_PORT: u16 = 7;

impl Pair {
    /// Sends `count` datagrams to a `port` that nothing else has bound, and returns how many arrive.
    ///
    /// A datagram from the client's last IPv4 address to port 7 marks the end, so that must pass.
    pub fn arriving(&self, family: Family, client: u8, port: u16, count: u64) -> Result<u64> {
        let (mut sink, mut fence) = (self.bind_again(port)?, self.bind_again(FENCE_PORT)?);
        self.send_udp(family, client, port, count)?;
        self.send_udp(Family::V4, Link::CLIENTS - 1, FENCE_PORT, 1)?;
        fence.wait_for(1)?;
        sink.count()
    }

    /// A child that another test is starting holds every socket for a moment, even a dropped one.
    fn bind_again(&self, port: u16) -> Result<UdpSink> {
        let mut sink = None;
        wait_until(&format!("port {port} to be free"), || {
            sink = UdpSink::bind(&self.server, port).ok();
            Ok(sink.is_some())
        })?;
        Ok(sink.expect("the wait has ended"))
    }

    /// Floods `port` from the first client while `work` runs. Also returns how many packets it sent.
    pub fn under_flood<T: Send>(
        &self,
        port: u16,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<(u64, T)> {
        const LOT: u64 = 50;
        thread::scope(|scope| {
            let (work, started, mut sent) = (scope.spawn(work), Instant::now(), 0);
            while !work.is_finished() && started.elapsed() < Duration::from_mins(15) {
                self.send_udp(Family::V4, 0, port, LOT)?;
                sent += LOT;
                thread::sleep(Duration::from_millis(2));
            }
            Ok((sent, work.join().expect("the work panicked")?))
        })
    }
}
