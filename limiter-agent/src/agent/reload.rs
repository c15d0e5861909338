//! Putting a changed configuration in force, all or nothing.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use anyhow::{Context, Result};

use sd_notify::NotifyState;

use super::{Agent, systemd};
use crate::policy::{Config, ConfigError, Policy};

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
        let policy = Arc::new(policy);
        self.datapath.reload(policy.clone())?;
        announce(&policy);
        Ok(())
    }
}

pub fn announce(policy: &Policy) {
    policy.in_words().iter().for_each(|line| log::info!("{line}"));
    policy.warnings().iter().for_each(|warning| log::warn!("{warning}"));
}
