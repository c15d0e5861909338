//! The agent as a node of a fleet.

use std::{net::IpAddr, sync::Arc, thread};

use anyhow::{Context, Result};

use super::Agent;

impl Agent {
    pub(super) fn join_fleet(self: &Arc<Self>) -> Result<()> {
        let (Some(fleet), agent) = (&self.fleet, self.clone()) else { return Ok(()) };
        thread::Builder::new().name("fleet".to_owned()).spawn(move || {
            let Some(fleet) = &agent.fleet else { return };
            let Err(error) = fleet.settle_for_ever(&agent.datapath, agent.settings.max_keys);
            log::error!("cannot share limits, so cluster rules follow on_redis_failure: {error:#}");
        })?;
        fleet.wait_until_settled();
        Ok(())
    }

    /// Reports what was spent since the last round.
    pub(super) fn leave_fleet(&self) {
        if let Some(Err(error)) = self.fleet.as_ref().map(|fleet| fleet.refill(Vec::new())) {
            log::warn!("the fleet may not know what was last spent here: {error:#}");
        }
    }

    /// On every node, for the rules that are shared. Returns how many buckets there were.
    pub fn refill(&self, address: IpAddr) -> Result<usize> {
        let buckets = self.datapath.refill(address)?;
        let targets = buckets.iter().copied();
        let shared: Vec<_> =
            targets.filter(|target| self.datapath.ledger().owner_of(target).is_some()).collect();
        if let Some(fleet) = self.fleet.as_ref().filter(|_| !shared.is_empty()) {
            fleet
                .refill(shared)
                .context("refilled on this node alone; run it again when Redis is up")?;
        }
        Ok(buckets.len())
    }
}
