//! A scene whose client sends ready-made frames, for sources and packets that no socket would make.

use std::net::IpAddr;

use anyhow::Result;
use limiter_testbed::Family::{self, V4, V6};
use limiter_testbed::{PacketSender, UdpSink, cpus, frames};
use nix::sched::sched_getcpu;

use crate::common::PORT;
use crate::scene::Scene;

const FENCE_PORT: u16 = 9;
/// No test may list this address of the client's.
const FENCE_CLIENT: u8 = 3;

pub struct Injector {
    pub scene: Scene,
    sender: PacketSender,
    fence: UdpSink,
    /// Frames stay in order only on one CPU.
    cpu: usize,
}

impl Injector {
    pub fn new(scene: Scene) -> Result<Self> {
        let sender = PacketSender::open(&scene.pair.client, "client0")?;
        let fence = UdpSink::bind(&scene.pair.server, FENCE_PORT)?;
        Ok(Self { scene, sender, fence, cpu: sched_getcpu()? })
    }

    pub fn client(&self, family: Family, client: u8) -> IpAddr {
        self.scene.pair.link.client_ip(family, client)
    }

    /// To the server, with `size` bytes of data.
    pub fn datagram(&self, source: IpAddr, port: u16, size: usize) -> Vec<u8> {
        let server = self.scene.pair.link.server(if source.is_ipv4() { V4 } else { V6 }, port);
        frames::udp((source, 1000).into(), server, &vec![0; size])
    }

    /// Returns once the server has dealt with every frame, with how many datagrams reached [`PORT`].
    pub fn send(&mut self, frames: &[Vec<u8>]) -> Result<u64> {
        let (arrived, fences) = (self.scene.sink.count()?, self.fence.count()?);
        let fence = self.datagram(self.client(V4, FENCE_CLIENT), FENCE_PORT, 0);
        self.scene.pair.client.run(|| {
            cpus::pin(self.cpu)?;
            self.sender.send(frames)?;
            self.sender.send(&[fence])
        })?;
        self.fence.wait_for(fences + 1)?;
        Ok(self.scene.sink.count()? - arrived)
    }

    /// How many arrive of `count` small datagrams from each of `sources`.
    pub fn arriving(&mut self, sources: &[IpAddr], count: usize) -> Result<u64> {
        self.send(&self.datagrams(sources, PORT, count))
    }

    pub fn datagrams(&self, sources: &[IpAddr], port: u16, count: usize) -> Vec<Vec<u8>> {
        sources.iter().flat_map(|&source| vec![self.datagram(source, port, 32); count]).collect()
    }

    pub fn command(&self, command: &str) -> Result<serde_json::Value> {
        self.scene.agent.report(command)
    }

    /// As the metric has it, with which `status` must agree.
    pub fn exceptions(&self, kind: &str) -> Result<u64> {
        let count =
            self.scene.agent.metric(&format!(r#"limiter_exceptions_total{{kind="{kind}"}}"#))?;
        assert_eq!(self.command("status")?["exceptions"][kind], count);
        Ok(count)
    }

    pub fn listed(&self, list: &str) -> Result<u64> {
        self.scene.agent.metric(&format!(r#"limiter_list_packets_total{{list="{list}"}}"#))
    }
}
