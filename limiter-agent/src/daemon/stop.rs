//! The orderly stop. It is the same after a signal, a `detach` and the death of a task.

use std::io::{self, Write};

use anyhow::{Result, bail};
use sd_notify::NotifyState;

use super::{Agent, monitor::Monitor, start_output, summary};
use crate::{
    features::{bans, fleet::Fleet},
    host::{disk, panics::catch, systemd},
};

impl Agent {
    /// `failure` is the supervisor's reason for the stop, if it has one. The result is then an error.
    pub(super) fn stop(self, failure: Option<String>) -> Result<()> {
        systemd::notify(&[NotifyState::Stopping]);
        // The bug that has killed a task may strike here too, and must not skip the later steps.
        let steps: [&dyn Fn() -> Result<()>; 7] = [
            &|| self.end_enforcement(),
            &|| self.end_refusal_events(),
            &|| self.store_bans(),
            &|| self.store_regulars(),
            &|| self.record_stop(failure.as_deref()),
            &|| self.leave_fleet(),
            &|| self.print_totals(),
        ];
        let outcomes = steps.map(|step| catch(step).flatten());
        match failure {
            Some(reason) => bail!("stopped, because {reason}"),
            None => outcomes.into_iter().collect(),
        }
    }

    fn end_enforcement(&self) -> Result<()> {
        self.enforcer.lock_even_if_damaged().stop();
        Ok(())
    }

    fn end_refusal_events(&self) -> Result<()> {
        // If the counters cannot be read, `print_totals` reports it.
        self.recorder.lock().tick(true).ok();
        Ok(())
    }

    /// A last try to store the removals that a full disk has refused. Bans that a panic has damaged
    /// are never written.
    fn store_bans(&self) -> Result<()> {
        if disk::stalled_for().is_none() {
            bans::lock(&self.bans)?.tend().ok();
        }
        Ok(())
    }

    fn store_regulars(&self) -> Result<()> {
        let Monitor { regulars, current, counters, .. } = &self.monitor;
        if disk::stalled_for().is_none()
            && let Err(error) =
                regulars.learn(&current.policy(), counters).and_then(|()| regulars.save(false))
        {
            log::warn!("the latest regulars are forgotten: {error:#}");
        }
        Ok(())
    }

    fn record_stop(&self, failure: Option<&str>) -> Result<()> {
        let pin = self.pin.as_ref().filter(|_| !self.monitor.links.were_detached());
        let limits = if pin.is_some() { "left the limits pinned" } else { "ended the limits" };
        let reason = failure.map(|reason| format!(", because {reason}")).unwrap_or_default();
        self.monitor.events.note("stop", format!("stopped, and {limits}{reason}"));
        self.monitor.events.finish();
        if let Some(pin) = pin.map(|pin| pin.display()) {
            log::info!("the limits stay in force until `limiter-agent detach --pin {pin}`");
        }
        Ok(())
    }

    fn leave_fleet(&self) -> Result<()> {
        self.monitor.fleet.iter().for_each(Fleet::leave);
        Ok(())
    }

    fn print_totals(&self) -> Result<()> {
        let mut stdout = start_output(&self.supervisor, io::stdout())?;
        let totals = summary::totals(&self.monitor.counters.stats()?);
        totals.iter().try_for_each(|line| stdout.write_all(format!("{line}\n").as_bytes()))?;
        if !stdout.finish() {
            log::warn!("standard output would not take the totals: {}", totals.join("; "));
        }
        Ok(())
    }
}
