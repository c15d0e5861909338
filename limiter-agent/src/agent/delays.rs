//! Starting the courier when a rule first needs it.

use anyhow::Result;

use super::Agent;
use crate::{
    delay::Courier,
    interfaces::Interface,
    policy::{ConfigError, Policy},
};

/// The kernel will not have a packet arrive on loopback without the route that it left by.
pub fn check<'a>(
    policy: &Policy,
    mut interfaces: impl Iterator<Item = &'a Interface>,
) -> Result<()> {
    match interfaces.find(|interface| policy.holds() && interface.is_loopback()) {
        Some(Interface { name, .. }) => Err(ConfigError::new(format!(
            "a leaky bucket cannot give packets back to {name}, which is loopback; use a token bucket"
        ))
        .into()),
        None => Ok(()),
    }
}

impl Agent {
    /// Due before `policy` meets a packet.
    pub(super) fn prepare_delays(&self, policy: &Policy) -> Result<()> {
        let mut courier = self.courier.lock().unwrap();
        if policy.holds() && courier.is_none() {
            *courier = Some(Courier::start(self.datapath.delay_line()?)?);
        }
        Ok(())
    }

    pub(super) fn deliver_held_packets(&self) {
        self.courier.lock().unwrap().take().into_iter().for_each(Courier::stop);
    }
}
