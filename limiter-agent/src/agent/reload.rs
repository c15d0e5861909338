//! Putting a changed configuration in force, all or nothing.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use anyhow::{Context, Result};

use sd_notify::NotifyState;

use super::{Agent, delays, systemd};
use crate::{
    doctor,
    policy::{Config, ConfigError},
};

impl Agent {
    /// Blocks while it reads files and the kernel verifies the programs.
    pub fn reload(&self) -> Result<()> {
        // One at a time, or an older reading of the file could be applied last.
        let _reloading = self.reloading.lock().unwrap();
        systemd::reloading();
        let result =
            self.try_reload().context("the reload failed, and the old rules stay in force");
        crate::memory::release_freed();
        self.reload_ok.store(result.is_ok(), Relaxed);
        systemd::notify(&[NotifyState::Ready]);
        match &result {
            Ok(()) => log::info!("reloaded"),
            Err(error) => log::error!("{error:#}"),
        }
        result
    }

    fn try_reload(&self) -> Result<()> {
        let Config { agent: settings, policy, .. } = Config::load(&self.flags)?;
        if let Some(key) = self.settings.first_difference(&settings) {
            return Err(ConfigError::new(format!("{key} changed, which takes a restart")).into());
        }
        delays::check(&policy, self.datapath.links().iter().map(|link| &link.interface))?;
        self.prepare_delays(&policy)?;
        self.datapath.reload(Arc::new(policy))?;
        self.announce();
        Ok(())
    }

    pub(super) fn announce(&self) {
        let policy = self.datapath.policy();
        policy.in_words().iter().for_each(|line| log::info!("{line}"));
        policy.warnings().iter().for_each(|warning| log::warn!("{warning}"));
        for link in self.datapath.links().iter().filter(|_| policy.answers()) {
            if let Some(warning) = doctor::loses_replies(&link.interface, link.mode) {
                log::warn!("{}: {warning}", link.interface.name);
            }
        }
    }
}
