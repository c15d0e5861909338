//! What syncing with Redis costs the agent and Redis.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use limiter_testbed::{Family::V4, Fleet, PacketSender, Redis, frames};

use super::Figure;
use crate::bench::traffic;

const KEYS: u32 = 50_000;
const SECONDS: u32 = 5;

/// Each key sends a packet a second, so every packet makes a report.
pub fn run(binary: &Path) -> Result<Vec<Figure>> {
    let fleet = Fleet::new(binary, 1)?;
    let redis = Redis::start(&fleet.hub, "")?;
    let flags =
        format!("--port {} --rate 1000/hour --cluster --redis redis://{}", Fleet::PORT, Fleet::HUB);
    let agent = fleet.start(0, &flags)?;
    let from = |number| SocketAddr::new(traffic::source(V4, number), 40_000);
    let frames: Vec<_> =
        (0..KEYS).map(|key| frames::udp(from(key), fleet.address_of(0), &[0; 22])).collect();
    let sender = PacketSender::open(&fleet.hub, "client0")?;
    traffic::paced(|batch| sender.send(batch), frames.iter().cycle(), KEYS, 2)?;

    let sent = || agent.metric("limiter_redis_reports_total{result=\"sent\"}");
    let (sent_before, agent_before, redis_before) = (sent()?, agent.cpu_time()?, redis.cpu_time()?);
    let started = Instant::now();
    traffic::paced(|batch| sender.send(batch), frames.iter().cycle(), KEYS, SECONDS)?;
    let elapsed = started.elapsed();
    let synced = (sent()? - sent_before) as f64 / elapsed.as_secs_f64();
    let (agent_cpu, redis_cpu) =
        (agent.cpu_time()? - agent_before, redis.cpu_time()? - redis_before);
    Ok(vec![
        Figure::new("keys synced, of 50,000 that each send once a second", synced, "a second"),
        Figure::new("the agent's CPU meanwhile", agent_cpu.div_duration_f64(elapsed), "cores"),
        Figure::new("Redis's CPU meanwhile", redis_cpu.div_duration_f64(elapsed), "cores"),
    ])
}
