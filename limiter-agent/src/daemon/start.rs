//! From the command line's flags to an agent that is enforcing.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use limiter_policy::{AgentSettings, Config, Flags, RedisUrl, text::listed};
use sd_notify::NotifyState;
use tokio::signal::unix::Signal;

use super::{
    Agent,
    control::{self, Responder},
    enforcer::{Enforcer, Wanted},
    metrics,
    monitor::Monitor,
    supervisor::{Supervisor, Task},
    tasks::Inputs,
};
use crate::{
    datapath::{Datapath, Options},
    diagnose::audit::Session,
    features::{
        bans::Bans,
        conn_limit::ConnLimits,
        events::{Log, refusals::Recorder},
        fleet::Fleet,
        regulars::Regulars,
        traffic::Traffic,
    },
    host::{fallback::or_without, memory, panics::Critical, privileges, systemd},
};

impl Agent {
    /// Every step that a wrong setting can fail comes before the first attach. So a mistake in the
    /// configuration changes nothing on the interfaces.
    pub(super) async fn start(
        flags: Flags,
        supervisor: &Supervisor,
        hangup: Signal,
    ) -> Result<Self> {
        let Config { agent: settings, policy, files, sizes, warnings } = Config::load(&flags)?;
        let (wanted, session) = (Wanted::find(&settings, &policy, &[])?, Session::own());
        let options =
            Options { fleet: settings.redis.is_some(), ..Options::sized(settings.max_keys) };
        let Datapath {
            rules,
            attachment,
            bans,
            sweeper,
            resizer,
            samples,
            diagnostics,
            buckets,
            shared_buckets,
            counters,
        } = Datapath::load_for(
            Arc::new(policy),
            options,
            settings.pin.as_deref(),
            &wanted.present,
        )?;
        let socket =
            or_without(&settings.control, "commands", control::Socket::bind(&settings.control.at))?;
        let listener = match &settings.metrics {
            Some(place) => metrics::bind(place).await?,
            None => None,
        };
        let (bans, state_dir) =
            (Bans::restore(&settings.state_dir, bans)?, settings.state_dir.at.clone());
        let events = if bans.has_folder() {
            Log::for_agent(&state_dir, settings.events).queued()
        } else {
            Log::default()
        };
        supervisor.record_in(events.clone());
        shed_privileges(&settings, &files)?;
        let queue = events.clone();
        supervisor.spawn_thread(Task::Events, move || {
            queue.drain();
            Ok(())
        })?;

        let AgentSettings { redis, redis_prefix, pin, .. } = settings.clone();
        let fleet =
            redis.map(|url| Fleet::new(&url, &redis_prefix, shared_buckets, options.max_keys));
        let fleet = fleet.transpose()?;
        let monitor = Monitor {
            counters: counters.clone(),
            current: rules.current(),
            links: attachment.links(),
            conn_limits: ConnLimits::new(events.clone()).into(),
            regulars: Regulars::new(bans.has_folder().then(|| state_dir.clone())).into(),
            events: events.clone(),
            fleet: fleet.as_ref().map(|(fleet, _)| fleet.clone()),
            traffic: Traffic::new(samples, rules.current()).into(),
            reload_ok: Arc::new(true.into()),
            held_lost: Arc::default(),
            splices: Default::default(),
            awaited: Arc::default(),
            overtaken: Arc::default(),
            auditor: Arc::default(),
        };
        let mut enforcer = Enforcer::new(
            flags,
            (settings, sizes),
            rules,
            attachment,
            monitor.clone(),
            supervisor.clone(),
        );
        // First, since attaching to many interfaces takes longer than Redis may be silent.
        if let Some((_, mut syncer)) = fleet {
            supervisor.spawn_thread(Task::Fleet, move || syncer.run())?;
        }
        enforcer.start(wanted)?;
        monitor.fleet.iter().for_each(Fleet::wait_until_synced);
        if let Some(listener) = &listener {
            log::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        }
        enforcer.announce(warnings, session);

        let (current, traffic) = (monitor.current.clone(), monitor.traffic.clone());
        let recorder = Recorder::new(counters, buckets.clone(), current, traffic, events);
        let agent = Self {
            supervisor: supervisor.clone(),
            monitor,
            enforcer: Critical::new("the rules", enforcer).into(),
            bans: Critical::new("the bans", bans).into(),
            recorder: Arc::new(recorder.into()),
            pin,
            detached: Arc::default(),
        };
        let responder = Responder {
            monitor: agent.monitor.clone(),
            buckets,
            bans: agent.bans.clone(),
            enforcer: agent.enforcer.clone(),
            holders: Default::default(),
            state_dir,
        };
        agent.spawn_tasks(Inputs {
            hangup,
            sweeper,
            resizer,
            diagnostics,
            socket,
            responder,
            listener,
        });
        memory::release_freed();
        agent.say_ready();
        Ok(agent)
    }

    fn say_ready(&self) {
        let links = self.monitor.links.all().into_iter();
        let places = links.map(|link| format!("{} ({} mode)", link.interface.name, link.mode));
        let places = Some(listed(places, "and")).filter(|places| !places.is_empty());
        let places = places.unwrap_or_else(|| "no interface yet".to_owned());
        self.monitor.events.note("start", format!("started, and attached to {places}"));
        log::info!("ready on {places}");
        systemd::notify(&[NotifyState::Ready]);
    }
}

/// Keeps the power to read `files` at a reload, and to write to the folders that `settings` name.
fn shed_privileges(settings: &AgentSettings, files: &[PathBuf]) -> Result<()> {
    let written =
        [Some(&*settings.state_dir.at), settings.control.at.parent(), settings.pin.as_deref()];
    privileges::shed(
        &files.iter().map(|file| &**file).collect::<Vec<_>>(),
        &written.into_iter().flatten().collect::<Vec<_>>(),
        settings.redis.as_ref().and_then(RedisUrl::socket),
    )
}
