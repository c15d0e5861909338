//! A fleet whose agents are running, and ways to send to it.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use limiter_testbed::{Agent, Fleet, Redis, wait_until};

use crate::common::BINARY;

pub const NODES: usize = 3;
pub const REDIS: &str = "--redis redis://10.200.0.1";
/// Nothing is won back while a test runs.
pub const TEN: &str = "--port 8080 --cluster --rate 10/hour";

pub struct Scene {
    pub agents: Vec<Agent>,
    pub redis: Redis,
    pub fleet: Fleet,
    cut_off: Option<usize>,
}

pub fn fleet() -> Result<Fleet> {
    Fleet::new(BINARY, NODES as u8)
}

impl Scene {
    pub fn new(flags: &str) -> Result<Self> {
        let fleet = fleet()?;
        let redis = Redis::start(&fleet.hub, "")?;
        Self::on(fleet, redis, &format!("{REDIS} {flags}"))
    }

    pub fn on(fleet: Fleet, redis: Redis, flags: &str) -> Result<Self> {
        Ok(Self { agents: fleet.start_all(flags)?, redis, fleet, cut_off: None })
    }

    /// Sends `count` packets to one node at once, and returns how many arrived.
    pub fn burst(&mut self, client: u8, node: usize, count: u64) -> Result<u64> {
        self.fleet.burst(client, node, &self.agents[node], count)
    }

    /// Sends one packet to each of `nodes` in turn, `gap` apart, and returns how many arrived.
    pub fn paced(&mut self, client: u8, nodes: &[usize], count: u32, gap: Duration) -> Result<u64> {
        let (before, socket) = (self.fleet.arrived(client)?, self.fleet.client(client)?);
        let started = Instant::now();
        for (sent, &node) in (1..=count).zip(nodes.iter().cycle()) {
            socket.send_to(b"paced", self.fleet.address_of(node))?;
            // Reading keeps the sockets from overflowing.
            self.fleet.arrived(client)?;
            sleep((gap * sent).saturating_sub(started.elapsed()));
        }
        Ok(self.fleet.arrived(client)? - before)
    }

    pub fn wait_for_redis(&self, up: bool) -> Result<()> {
        self.agents.iter().try_for_each(|agent| wait_for_redis(agent, up))
    }

    /// For every node that can reach Redis.
    pub fn wait_until_synced(&self) -> Result<()> {
        let agents = self.agents.iter().enumerate();
        let agents: Vec<_> = agents
            .filter(|&(node, agent)| self.cut_off != Some(node) && !agent.is_frozen())
            .map(|(_, agent)| agent)
            .collect();
        Fleet::wait_until_synced(&agents)
    }

    /// The node's packets to Redis vanish, while its clients still reach it.
    pub fn while_cut_off(
        &mut self,
        node: usize,
        act: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let namespace = self.fleet.nodes[node].sandbox.namespace().clone();
        namespace.ip(&format!("route add {}/32 dev lo", Fleet::HUB))?;
        wait_for_redis(&self.agents[node], false)?;
        self.cut_off = Some(node);
        act(self)?;
        self.cut_off = None;
        namespace.ip(&format!("route del {}/32 dev lo", Fleet::HUB))?;
        self.wait_until_synced()
    }

    /// Its key in Redis.
    pub fn only_bucket(&self) -> Result<String> {
        let keys = self.redis.ask("keys *:b:*")?;
        ensure!(keys.lines().count() == 1, "the buckets are {keys:?}");
        Ok(keys)
    }

    /// A fresh client spends six of [`TEN`] on one node, which leaves four on another.
    pub fn assert_shared(&mut self, client: u8) -> Result<()> {
        let first = self.burst(client, 0, 6)?;
        self.wait_until_synced()?;
        let second = self.burst(client, 1, 10)?;
        ensure!((first, second) == (6, 4), "{first} and {second}: {}", self.agents[1].log()?);
        Ok(())
    }
}

pub fn wait_for_redis(agent: &Agent, up: bool) -> Result<()> {
    wait_until(if up { "Redis to be up" } else { "Redis to be down" }, || {
        Ok(agent.metric("limiter_redis_up")? == u64::from(up))
    })
}

pub fn milliseconds(count: u64) -> Duration {
    Duration::from_millis(count)
}
