//! A server, and the veths on which it receives in batches.

use anyhow::{Result, bail};
use limiter_testbed::{Link, Namespace, PacketSender, cpus};

use super::card::Card;
use super::napi::{NapiThread, UniqueName};
use super::rows::{Row, Variant};

pub struct Rig {
    pub client: Namespace,
    pub server: Namespace,
    /// One for each CPU that receives.
    pub queues: Vec<Queue>,
}

/// A veth, which stands for one receive queue of a card.
pub struct Queue {
    pub sender: PacketSender,
    pub napi: NapiThread,
    pub cpu: usize,
    link: Link,
    _card: Option<Card>,
}

impl Rig {
    pub fn new(row: &Row) -> Result<Self> {
        let (client, server) = (Namespace::new()?, Namespace::new()?);
        // The first CPU usually takes the most interrupts.
        let [first, .., last] = cpus::available()?[..] else { bail!("this needs two CPUs") };
        let mut queues = vec![Queue::new(&client, &server, 0, last, row)?];
        if matches!(row.variant, Variant::SecondCpu { .. }) {
            queues.push(Queue::new(&client, &server, 1, first, row)?);
        }
        Ok(Self { client, server, queues })
    }

    /// A rig whose MAC address is not the frames'. They pass the XDP and ingress hooks and are then
    /// discarded, so the noise of the rest of the stack stays out of the figures.
    pub fn discarding(row: &Row) -> Result<Self> {
        let rig = Self::new(row)?;
        for iface in rig.interfaces() {
            rig.server.ip(&format!("link set {iface} address 02:00:00:00:00:ff"))?;
        }
        Ok(rig)
    }

    /// Every rig has the same addresses, so frames made for one serve all.
    pub fn link(&self) -> &Link {
        &self.queues[0].link
    }

    pub fn interfaces(&self) -> Vec<&str> {
        self.queues.iter().map(|queue| queue.link.server_iface.as_str()).collect()
    }
}

impl Queue {
    fn new(
        client: &Namespace,
        server: &Namespace,
        number: u8,
        cpu: usize,
        row: &Row,
    ) -> Result<Self> {
        let (near, name) = (format!("client{number}"), UniqueName::new());
        let link = Link::named(client, &near, server, name.as_str(), number)?;
        // Frames from an end with TSO bypass the peer's NAPI, unless that has an XDP program.
        client.offload(&near, "tso off")?;
        let napi = NapiThread::start(server, &name, cpu)?;
        let card = row.as_from_card.then(|| Card::feeding(client, &near)).transpose()?;
        let sender = PacketSender::open(client, card.as_ref().map_or(&near, |card| &card.inlet))?;
        Ok(Self { sender, napi, cpu, link, _card: card })
    }
}
