//! The interfaces that a start or a reload is for.

use anyhow::{Result, bail, ensure};
use limiter_policy::{
    AgentSettings, ConfigError, Policy,
    text::{Printable, quoted},
};

use crate::{
    daemon::monitor::InterfaceStatus,
    host::interfaces::{self, Interface, absence, select},
};

#[derive(Default)]
pub struct Wanted {
    /// It fails unless it can protect each of these.
    pub present: Vec<Interface>,
    /// Names and patterns that are left to the repairs.
    pub awaited: Vec<String>,
}

impl Wanted {
    /// What is out of order among the `known` interfaces does not stand in the way.
    pub fn find(
        settings: &AgentSettings,
        policy: &Policy,
        known: &[InterfaceStatus],
    ) -> Result<Self> {
        ensure!(
            !settings.interfaces.is_empty(),
            ConfigError::new("name the interface to protect with --iface")
        );
        let waits = interfaces::is_awaited(settings);
        let mut wanted = Self::default();
        for (name, found) in select(&settings.interfaces)? {
            if known.iter().any(|known| known.name == name && !known.attached) {
                wanted.awaited.push(name);
                continue;
            }
            match found? {
                Some(interface) => {
                    check_loopback(policy, &interface)?;
                    wanted.present.push(interface);
                }
                None if waits => wanted.awaited.push(name),
                None => {
                    let advice = "if it is yet to come, set wait_for_iface";
                    bail!(ConfigError::new(format!("{}; {advice}", absence(&name))))
                }
            }
        }
        Ok(wanted)
    }

    /// Says so, if it gives up one of the `protected` interfaces for a name that stands for nothing.
    /// `is_new` tells those that were not awaited already.
    pub fn likely_typo(
        &self,
        protected: &[(String, u32)],
        is_new: impl Fn(&str) -> bool,
    ) -> Option<String> {
        let is_kept = |(name, index): &&(String, u32)| {
            self.awaited.contains(name) || self.present.iter().any(|it| it.index == *index)
        };
        let (dropped, _) = protected.iter().find(|it| !is_kept(it))?;
        let absent = self.awaited.iter().find(|name| is_new(name))?;
        Some(format!(
            "there is no interface {}, and {} would lose its protection",
            quoted(absent),
            Printable(dropped)
        ))
    }
}

/// The kernel will not have a packet arrive on loopback without the route that it left by, which both
/// a delay and a splice need.
fn check_loopback(policy: &Policy, interface: &Interface) -> Result<(), ConfigError> {
    let name = &interface.name;
    Err(ConfigError::new(if !interface.is_loopback() {
        return Ok(());
    } else if policy.holds() {
        format!(
            "a leaky bucket cannot give packets back to {name}, which is loopback; use a token bucket"
        )
    } else if policy.challenges() {
        format!(
            "a challenge cannot work on {name}, which is loopback, and no source there is forged"
        )
    } else {
        return Ok(());
    }))
}
