//! What an agent takes in memory and in time to start.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use limiter_testbed::Agent;

pub struct Footprint {
    pub max_keys: u64,
    /// Every map that the agent holds, not only the buckets.
    pub kernel_bytes: u64,
    pub resident_bytes: u64,
    pub peak_resident_bytes: u64,
    pub time_to_ready: Duration,
}

impl Footprint {
    pub fn of(agent: &Agent) -> Result<Self> {
        let max_keys = agent.metric("limiter_keys_max")?;
        let status = fs::read_to_string(format!("/proc/{}/status", agent.id()))?;
        let bytes = |name| field(&status, name).map(|kibibytes| kibibytes * 1024).context(name);
        Ok(Self {
            max_keys,
            kernel_bytes: map_bytes(agent.id())?,
            resident_bytes: bytes("VmRSS:")?,
            peak_resident_bytes: bytes("VmHWM:")?,
            time_to_ready: agent.time_to_ready(),
        })
    }
}

fn map_bytes(pid: u32) -> Result<u64> {
    // By id, since one map can be open twice.
    let mut maps = HashMap::new();
    for descriptor in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        // The socket of a finished scrape can close between the listing and the reading.
        let Ok(info) = fs::read_to_string(descriptor?.path()) else { continue };
        maps.extend(field(&info, "map_id:").zip(field(&info, "memlock:")));
    }
    ensure!(!maps.is_empty(), "the agent holds no BPF map");
    Ok(maps.values().sum())
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}
