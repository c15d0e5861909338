//! Several servers around a hub, which holds their clients and their Redis.

use std::{
    net::{IpAddr, SocketAddr, UdpSocket},
    path::Path,
};

use anyhow::Result;

use crate::{Agent, Family, Link, Namespace, Sandbox, UdpSink, wait_until};

pub struct Node {
    pub sandbox: Sandbox,
    pub link: Link,
    pub sink: UdpSink,
}

pub struct Fleet {
    pub hub: Namespace,
    pub nodes: Vec<Node>,
}

impl Fleet {
    /// The hub's address, which every node can reach.
    pub const HUB: &str = "10.200.0.1";
    pub const PORT: u16 = 8080;

    pub fn new(binary: impl AsRef<Path>, nodes: u8) -> Result<Self> {
        let hub = Namespace::new()?;
        // The whole prefix becomes local, so any client in it can send.
        hub.ip(&format!("address add {}/16 dev lo", Self::HUB))?;
        let node = |number| {
            let namespace = Namespace::new()?;
            let link = Link::connect(&hub, &namespace, number)?;
            let gateway = link.client_ip(Family::V4, 0);
            namespace.ip(&format!("route add 10.200.0.0/16 via {gateway}"))?;
            let sink = UdpSink::bind(&namespace, Self::PORT)?;
            Ok(Node { sandbox: Sandbox::new(&binary, &namespace)?, link, sink })
        };
        let nodes = (0..nodes).map(node).collect::<Result<_>>()?;
        Ok(Self { hub, nodes })
    }

    pub fn client_ip(client: u8) -> IpAddr {
        [10, 200, 1, client].into()
    }

    pub fn client(&self, client: u8) -> Result<UdpSocket> {
        self.hub.run(|| Ok(UdpSocket::bind((Self::client_ip(client), 0))?))
    }

    pub fn address_of(&self, node: usize) -> SocketAddr {
        self.nodes[node].link.server(Family::V4, Self::PORT)
    }

    /// The flags name the node's interface, and then `flags` follow.
    pub fn start(&self, node: usize, flags: &str) -> Result<Agent> {
        let Node { sandbox, link, .. } = &self.nodes[node];
        Agent::start_in(sandbox, &format!("--iface {} {flags}", link.server_iface))
    }

    pub fn start_all(&self, flags: &str) -> Result<Vec<Agent>> {
        (0..self.nodes.len()).map(|node| self.start(node, flags)).collect()
    }

    /// Sends `count` packets at once to `node`, where `agent` runs, and returns how many arrived.
    pub fn burst(&mut self, client: u8, node: usize, agent: &Agent, count: u64) -> Result<u64> {
        let (before, judged) = (self.arrived(client)?, agent.judged()?);
        let socket = self.client(client)?;
        for _ in 0..count {
            socket.send_to(b"burst", self.address_of(node))?;
        }
        wait_until("the packets to be judged", || Ok(agent.judged()? >= judged + count))?;
        Ok(self.arrived(client)? - before)
    }

    /// Until each has told Redis what it spent, and heard what the others did.
    pub fn wait_until_synced(agents: &[&Agent]) -> Result<()> {
        let rounds = || -> Result<Vec<u64>> {
            agents.iter().map(|agent| agent.metric("limiter_redis_rounds_total")).collect()
        };
        for step in ["the nodes to report", "the nodes to hear of each other"] {
            let before = rounds()?;
            // The first round to end may have begun too early.
            wait_until(step, || {
                Ok(rounds()?.iter().zip(&before).all(|(now, then)| *now >= then + 2))
            })?;
        }
        Ok(())
    }

    /// How many of a client's datagrams have reached any node's socket.
    pub fn arrived(&mut self, client: u8) -> Result<u64> {
        self.nodes.iter_mut().map(|node| node.sink.count_from(Self::client_ip(client))).sum()
    }
}
