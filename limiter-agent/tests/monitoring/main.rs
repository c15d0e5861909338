//! What watches the agent: `top`, Prometheus, Grafana and fail2ban.

mod fail2ban;
mod metrics_port;
mod prometheus;
mod top;

use anyhow::Result;
use limiter_testbed::{Agent, Pair, Sandbox};

const BINARY: &str = env!("CARGO_BIN_EXE_limiter-agent");
const CONTRIB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../contrib");
const PORT: u16 = 8080;
const ONE_RULE: &str = "rule = [{ name = 'web', port = 8080, rate = '1000/hour' }]";

fn start(config: &str) -> Result<(Pair, Agent)> {
    let pair = Pair::new()?;
    let sandbox = Sandbox::new(BINARY, &pair.server)?;
    std::fs::write(sandbox.host_path("/run/limiter.toml"), config)?;
    let agent = Agent::start_in(&sandbox, "--iface server0 --config /run/limiter.toml")?;
    Ok((pair, agent))
}
