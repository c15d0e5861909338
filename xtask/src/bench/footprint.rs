//! What an agent takes in memory and in time to start.

use std::time::Duration;

use anyhow::Result;
use limiter_testbed::Agent;

pub struct Footprint {
    pub max_keys: u64,
    pub kernel_bytes: u64,
    pub resident_bytes: u64,
    pub peak_resident_bytes: u64,
    pub time_to_ready: Duration,
}

impl Footprint {
    pub fn of(agent: &Agent) -> Result<Self> {
        Ok(Self {
            max_keys: agent.metric("limiter_keys_max")?,
            kernel_bytes: agent.kernel_bytes()?,
            resident_bytes: agent.resident_bytes()?,
            peak_resident_bytes: agent.peak_resident_bytes()?,
            time_to_ready: agent.time_to_ready(),
        })
    }
}
