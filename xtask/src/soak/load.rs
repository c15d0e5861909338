//! The traffic to one node: an abuser on each rule, a polite client, and a flood of forged sources.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use limiter_testbed::{Fleet, PacketSender, UdpSink, frames};

pub const LOCAL: u16 = 9000;
pub const SHARED: u16 = 9001;
pub const LEAKY: u16 = 9002;
pub const ABUSER: u8 = 1;
pub const POLITE: u8 = 2;
/// A second, and also the burst.
pub const RATE: f64 = 100.0;

const TICK: Duration = Duration::from_millis(20);
/// Port, client, and packets in each tick. The first two are alike, so their rules admit alike.
const STREAMS: [(u16, u8, u64); 4] =
    [(LOCAL, ABUSER, 100), (LEAKY, ABUSER, 100), (SHARED, ABUSER, 100), (LOCAL, POLITE, 1)];
const FORGED_IN_A_TICK: usize = 300;
pub const FORGED_PORT: u16 = 9003;

/// Sent and arrived, by port and client.
pub type Totals = BTreeMap<(u16, u8), [u64; 2]>;

pub struct Load<'a> {
    fleet: &'a Fleet,
    node: usize,
    /// Held while the link is down, so that every packet which is sent reaches the limiter.
    pub link: Mutex<PacketSender>,
}

impl<'a> Load<'a> {
    pub fn new(fleet: &'a Fleet, node: usize) -> Result<Self> {
        let sender = PacketSender::open(&fleet.hub, &fleet.nodes[node].link.client_iface)?;
        Ok(Self { fleet, node, link: sender.into() })
    }

    pub fn send_until(&self, is_over: &AtomicBool) -> Result<Totals> {
        let namespace = self.fleet.nodes[self.node].sandbox.namespace();
        let bind = |port| UdpSink::bind(namespace, port).map(|sink| (port, sink));
        let mut sinks: BTreeMap<_, _> =
            [LOCAL, SHARED, LEAKY].into_iter().map(bind).collect::<Result<_>>()?;
        let frame = |from, port| {
            frames::udp(
                SocketAddr::new(from, 40_000),
                SocketAddr::new(self.fleet.address_of(self.node).ip(), port),
                &[0; 22],
            )
        };
        let mut forged = (0..1 << 24)
            .cycle()
            .map(|number| frame(Ipv4Addr::from_bits(11 << 24 | number).into(), FORGED_PORT));
        let (mut totals, mut bound) = (Totals::new(), Bound::new());
        while !is_over.load(Relaxed) {
            let sender = self.link.lock().expect("nothing panics");
            let began = Instant::now();
            for (port, client, count) in STREAMS {
                sender.repeat(&frame(Fleet::client_ip(client), port), count as usize)?;
                totals.entry((port, client)).or_default()[0] += count;
            }
            sender.send(&forged.by_ref().take(FORGED_IN_A_TICK).collect::<Vec<_>>())?;
            drop(sender);
            count_arrivals(&mut sinks, &mut totals)?;
            bound
                .check(began, totals[&(LOCAL, ABUSER)][1])
                .with_context(|| format!("node {}", self.node))?;
            sleep(TICK);
        }
        // For what the leaky bucket still holds.
        sleep(Duration::from_secs(2));
        count_arrivals(&mut sinks, &mut totals).map(|()| totals)
    }
}

fn count_arrivals(sinks: &mut BTreeMap<u16, UdpSink>, totals: &mut Totals) -> Result<()> {
    for (&(port, client), [_, arrived]) in totals {
        *arrived = sinks.get_mut(&port).expect("a sink").count_from(Fleet::client_ip(client))?;
    }
    Ok(())
}

/// No interval may admit more than the burst plus the rate.
struct Bound {
    started: Instant,
    arrived: u64,
    /// The least that arrivals have been ahead of the rate at the start of any tick.
    least_lead: f64,
}

impl Bound {
    fn new() -> Self {
        Self { started: Instant::now(), arrived: 0, least_lead: 0.0 }
    }

    fn check(&mut self, tick_began: Instant, arrived: u64) -> Result<()> {
        let lead =
            |arrived: u64, at: Instant| arrived as f64 - RATE * (at - self.started).as_secs_f64();
        let (before, after) = (lead(self.arrived, tick_began), lead(arrived, Instant::now()));
        (self.arrived, self.least_lead) = (arrived, self.least_lead.min(before));
        let excess = after - self.least_lead - RATE;
        ensure!(
            excess <= 0.0,
            "{excess:.1} packets too many, {:.1?} into the run",
            self.started.elapsed()
        );
        Ok(())
    }
}
