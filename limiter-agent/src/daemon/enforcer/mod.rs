//! The one owner of the rules and the attachment. Starts, reloads and repairs take turns here.

mod precedence;
mod repair;
mod wanted;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::{Result, bail};
use limiter_policy::{
    AgentSettings, Config, ConfigError, Flags, ListChange, ListSizes, Mode, Policy, text::counted,
};
use sd_notify::NotifyState;

use self::precedence::Precedence;
pub use self::wanted::Wanted;
use crate::{
    daemon::{
        monitor::Monitor,
        supervisor::{Supervisor, Task},
    },
    datapath::{Attachment, PartlyDone, Placement, Places, Rules},
    diagnose::{
        audit::{self, Host, Session, lockout},
        doctor,
    },
    features::delay::Releaser,
    host::systemd,
};

pub struct Enforcer {
    flags: Flags,
    settings: AgentSettings,
    sizes: ListSizes,
    rules: Rules,
    attachment: Attachment,
    monitor: Monitor,
    supervisor: Supervisor,
    /// Started when a rule first needs it.
    releaser: Option<Releaser>,
    /// The last thing logged about each part that is out of order.
    complaints: BTreeMap<String, String>,
    precedence: Precedence,
}

/// Who has asked for a reload.
#[derive(Clone, Copy, Default)]
pub struct Caller {
    pub session: Option<Session>,
    /// Even if that cuts off the session, or gives up an interface for one that is absent.
    pub forces: bool,
}

pub struct Reloaded {
    pub message: String,
    pub lists: Vec<ListChange>,
    pub warnings: Vec<String>,
}

impl Enforcer {
    pub fn new(
        flags: Flags,
        (settings, sizes): (AgentSettings, ListSizes),
        rules: Rules,
        attachment: Attachment,
        monitor: Monitor,
        supervisor: Supervisor,
    ) -> Self {
        let (releaser, complaints, precedence) = Default::default();
        Self {
            flags,
            settings,
            sizes,
            rules,
            attachment,
            monitor,
            supervisor,
            releaser,
            complaints,
            precedence,
        }
    }

    fn placement(&self) -> Placement {
        Placement { mode: self.settings.mode, explain: doctor::why_refused }
    }

    pub fn start(&mut self, mut wanted: Wanted) -> Result<()> {
        let (placement, inherited) = (self.placement(), self.attachment.inherited());
        if let Some(typo) = wanted.likely_typo(&inherited, |_| true) {
            bail!(ConfigError::new(format!(
                "{typo}, so the pin is left in force; if that is meant, detach it first"
            )));
        }
        self.prepare(&self.rules.policy(), &wanted)?;
        // One match of a pattern must not keep the others bare, so new ones are left to the repair.
        wanted.present.retain(|it| {
            self.settings.interfaces.contains(&it.name)
                || inherited.iter().any(|&(_, index)| index == it.index)
        });
        self.rules.start(&mut self.attachment, &wanted.present, placement)?;
        self.monitor.await_interfaces(&wanted.awaited, placement.mode);
        self.repair();
        self.monitor.conn_limits.settle(&self.rules.policy());
        Ok(())
    }

    /// Blocks while it reads files and the kernel verifies the programs.
    pub fn reload(&mut self, caller: Caller) -> Result<Reloaded> {
        systemd::reloading();
        let result = self.try_reload(caller).map_err(|error| match error.is::<PartlyDone>() {
            true => error.context("the reload failed"),
            false => error.context("the reload failed, and the old rules stay in force"),
        });
        crate::host::memory::release_freed();
        self.monitor.reload_ok.store(result.is_ok(), Relaxed);
        systemd::notify(&[NotifyState::Ready]);
        match &result {
            Ok(Reloaded { message, lists, .. }) => {
                let changed = lists.iter().filter(|list| list.before != list.after);
                let changed: String = changed.map(|list| format!("; {list}")).collect();
                self.monitor.events.inform("reload", format!("{message}{changed}"));
            }
            Err(error) => {
                log::error!("{error:#}");
                self.monitor.events.note("reload_failed", format!("{error:#}"));
            }
        }
        result
    }

    fn try_reload(&mut self, Caller { session, forces }: Caller) -> Result<Reloaded> {
        let Config { agent: settings, policy, sizes, mut warnings, files } =
            Config::load(&self.flags)?;
        if let Some(key) = self.settings.first_difference(&settings) {
            return Err(ConfigError::new(format!("{key} changed, which takes a restart")).into());
        }
        let (known, before) = (self.monitor.interfaces(), self.monitor.links.all());
        let wanted = Wanted::find(&settings, &policy, &known)?;
        let protected = before.iter().filter(|link| link.is_attached());
        let protected: Vec<_> =
            protected.map(|it| (it.interface.name.clone(), it.interface.index)).collect();
        let is_new = |name: &str| known.iter().all(|known| known.name != name);
        if let Some(typo) = wanted.likely_typo(&protected, is_new).filter(|_| !forces) {
            bail!(ConfigError::new(format!(
                "{typo}; if that is meant, run `limiter-agent reload --force`"
            )));
        }
        if let Some(session) = session.filter(|_| !forces) {
            let host = Host::read(wanted.present.iter().map(|interface| (interface, Mode::Auto)))?;
            if let Some(cut) = lockout::cut_session(&host, &policy, session) {
                bail!("{cut}; allow that address, or run `limiter-agent reload --force`");
            }
        }
        let policy = Arc::new(policy);
        let places = Places {
            interfaces: &wanted.present,
            awaited: &wanted.awaited,
            placement: self.placement(),
        };
        let reloaded = self
            .prepare(&policy, &wanted)
            .and_then(|()| self.rules.update(policy, &mut self.attachment, places));
        self.tell_conn_limits();
        self.monitor.conn_limits.settle(&self.rules.policy());
        reloaded?;
        self.note_changes(&before);
        self.monitor.await_interfaces(&wanted.awaited, settings.mode);
        let old_sizes = std::mem::replace(&mut self.sizes, sizes);
        self.settings = settings;
        warnings.extend(self.sizes.warnings_since(&old_sizes));
        const FROM_FLAGS: &str =
            "the agent was started without --config, so changing its rules takes a restart";
        let message = match (self.flags.has_config(), files.is_empty()) {
            (true, _) => {
                format!("reloaded {}", counted(self.rules.policy().rules.len() as u64, "rule"))
            }
            (false, false) => format!("read the list files again; {FROM_FLAGS}"),
            (false, true) => format!("there is nothing to read again; {FROM_FLAGS}"),
        };
        Ok(Reloaded {
            message,
            lists: self.sizes.since(&old_sizes),
            warnings: self.announce(warnings, session),
        })
    }

    /// Logs the rules in words, and then the warnings: those given, and its own. Returns them all.
    pub fn announce(&self, mut warnings: Vec<String>, session: Option<Session>) -> Vec<String> {
        let policy = self.rules.policy();
        policy.in_words().iter().for_each(|line| log::info!("{line}"));
        warnings.extend(policy.warnings(self.settings.pin.is_some(), &audit::host_ports()));
        warnings.extend(self.monitor.cautions());
        let mut misses = Vec::new();
        match self.monitor.host() {
            Ok(host) => {
                warnings.extend(audit::warnings(&host, &policy, session));
                self.monitor.auditor.note_said(&warnings);
                misses = self.monitor.look_for_misses(&host);
            }
            Err(error) => {
                warnings.push(format!("cannot check the rules against this host: {error:#}"))
            }
        }
        warnings.iter().for_each(|warning| log::warn!("{warning}"));
        // These have their own entries in the log.
        let unprotected = self.monitor.interfaces().into_iter().filter(|it| !it.attached);
        let unprotected =
            unprotected.map(|it| format!("{} is not protected; waiting for it", it.name));
        warnings.into_iter().chain(misses).chain(unprotected).collect()
    }

    /// Starts the threads that `policy` needs. Call it before `policy` meets a packet.
    fn prepare(&mut self, policy: &Arc<Policy>, wanted: &Wanted) -> Result<()> {
        self.monitor.conn_limits.protect(wanted.present.iter().map(|it| it.name.clone()).collect());
        self.tell_receivers(policy, &wanted.present)?;
        if policy.has_caps() {
            self.monitor.conn_limits.prepare(policy, self.rules.open_tables()?, |mut tracer| {
                self.supervisor.spawn_thread(Task::ConnTracer, move || tracer.run())
            })?;
        }
        if policy.has_regulars() && !self.monitor.regulars.is_open() {
            let Monitor { regulars, current, counters, .. } = self.monitor.clone();
            regulars.open(self.rules.regular_maps()?)?;
            self.supervisor
                .spawn_thread(Task::Regulars, move || regulars.run(&current, &counters))?;
        }
        if policy.holds() && self.releaser.is_none() {
            let lost = self.monitor.held_lost.clone();
            let releaser = Releaser::new(self.rules.delay_queue()?, lost)?;
            let worker = releaser.clone();
            self.supervisor.spawn_thread(Task::Releaser, move || worker.run())?;
            self.releaser = Some(releaser);
        }
        Ok(())
    }

    /// Leaves no held packet undelivered, and no connection waiting for a program that has gone.
    pub fn stop(&mut self) {
        self.releaser.take().into_iter().for_each(Releaser::stop);
        // A repair that was waiting its turn must find nothing to do.
        self.settings.interfaces.clear();
        match self.attachment.stop(&self.monitor.current) {
            Ok(0) => {}
            Ok(closed) => log::info!("closed {}", counted(closed, "spliced connection")),
            Err(error) => log::error!("cannot close the spliced connections: {error:#}"),
        }
    }
}
