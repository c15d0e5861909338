//! What watches the agent: `top`, Prometheus, Grafana and fail2ban.

#[path = "../common/mod.rs"]
mod common;

mod fail2ban;
mod metrics_port;
mod prometheus;
mod top;

use anyhow::Result;
use limiter_testbed::{Agent, Pair};

use crate::common::Host;

const CONTRIB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../contrib");
const ONE_RULE: &str = "rule = [{ name = 'web', port = 8080, rate = '1000/hour' }]";

fn start(config: &str) -> Result<(Pair, Agent)> {
    let host = Host::new()?;
    let agent = host.start_configured_with(config, "--iface server0")?;
    Ok((host.pair, agent))
}
