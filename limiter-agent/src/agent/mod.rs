//! The running agent: start, serve, stop.

mod delays;
mod pressure;
mod reload;
mod sharing;
mod summary;
mod systemd;
mod watch;

use std::{
    io::Write,
    sync::{Arc, Mutex, atomic::AtomicBool},
    time::Duration,
};

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::spawn_blocking,
};

use crate::{
    bans::Bans,
    control,
    datapath::{Datapath, Diagnostics, Options, Stats, failure_name},
    delay::Courier,
    fleet::Fleet,
    interfaces::Interface,
    metrics,
    policy::RedisUrl,
    policy::{AgentSettings, Config, ConfigError, Flags},
    privileges,
    text::listed,
};

pub struct Agent {
    pub datapath: Datapath,
    pub fleet: Option<Fleet>,
    pub settings: AgentSettings,
    pub bans: Mutex<Bans>,
    pub reload_ok: AtomicBool,
    flags: Flags,
    reloading: Mutex<()>,
    courier: Mutex<Option<Courier>>,
}

impl Agent {
    pub fn stats(&self) -> Result<Stats> {
        self.datapath.stats()
    }

    /// What the kernel and the agent could not do, by cause.
    pub fn failures(&self, stats: &Stats) -> Vec<(&'static str, u64)> {
        let kernel = limiter_common::counters::Failure::ALL
            .map(|failure| (failure_name(failure), stats.failures(failure)));
        kernel
            .into_iter()
            .chain([
                ("refused_overflow", stats.refused_overflow),
                ("held_lost", self.courier.lock().unwrap().as_ref().map_or(0, Courier::lost)),
                ("not_learned", self.fleet.as_ref().map_or(0, |fleet| fleet.health().not_learned)),
            ])
            .collect()
    }
}

/// Everything that can fail comes before the first attach, so a failed start changes nothing.
#[tokio::main(flavor = "current_thread")]
pub async fn run(flags: Flags) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let hangup = signal(SignalKind::hangup())?;

    let Config { agent: settings, policy, files } = Config::load(&flags)?;
    if settings.interfaces.is_empty() {
        return Err(ConfigError::new("name the interface to protect with --iface").into());
    }
    let interfaces: Vec<_> =
        settings.interfaces.iter().map(|name| Interface::named(name)).collect::<Result<_>>()?;
    delays::check(&policy, interfaces.iter())?;
    let (datapath, diagnostics) = Datapath::load(
        Arc::new(policy),
        Options { fleet: settings.redis.is_some(), ..Options::new(settings.max_keys) },
        settings.pin.as_deref(),
    )?;
    let socket =
        settings.control.or_without("commands", control::Socket::bind(&settings.control.at))?;
    let listener = match &settings.metrics {
        Some(place) => metrics::bind(place).await?,
        None => None,
    };
    let bans = Bans::restore(&settings.state_dir, &datapath)?;
    let written = [
        Some(&*settings.state_dir.at),
        settings.control.at.parent(),
        settings.pin.as_deref(),
        settings.redis.as_ref().and_then(RedisUrl::socket),
    ];
    privileges::shed(
        &files.iter().map(|file| &**file).collect::<Vec<_>>(),
        &written.into_iter().flatten().collect::<Vec<_>>(),
    )?;
    let fleet =
        settings.redis.as_ref().map(|url| Fleet::new(url, &settings.redis_prefix, &datapath));
    let agent = Arc::new(Agent {
        fleet,
        datapath,
        settings,
        bans: bans.into(),
        reload_ok: true.into(),
        flags,
        reloading: ().into(),
        courier: None.into(),
    });
    agent.prepare_delays(&agent.datapath.policy())?;
    agent.datapath.start(&interfaces, agent.settings.mode)?;
    agent.join_fleet()?;

    tokio::spawn(relay_diagnostics(diagnostics));
    tokio::spawn(summary::log_refusals(agent.clone()));
    tokio::spawn(pressure::relieve(agent.clone()));
    tokio::spawn(pressure::warn(agent.clone()));
    tokio::spawn(reload_on(hangup, agent.clone()));
    tokio::spawn(end_timed_bans(agent.clone()));
    if let Some(socket) = socket {
        tokio::spawn(socket.serve(agent.clone()));
    }
    if let Some(listener) = listener {
        log::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        tokio::spawn(metrics::serve(listener, agent.clone()));
    }
    agent.announce();
    crate::memory::release_freed();
    let links = agent.datapath.links();
    let places = links.iter().map(|link| format!("{} ({} mode)", link.interface.name, link.mode));
    log::info!("ready on {}", listed(places, "and"));

    systemd::notify(&[NotifyState::Ready]);
    tokio::spawn(systemd::feed_watchdog());

    tokio::select! {
        () = watch::keep_attached(agent.clone()) => log::info!("stopping, because the pin was detached"),
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    systemd::notify(&[NotifyState::Stopping]);
    agent.deliver_held_packets();
    agent.leave_fleet();
    if let Some(pin) = agent.settings.pin.as_ref().filter(|_| !agent.datapath.was_detached()) {
        log::info!("the limits stay in force until `limiter-agent detach --pin {}`", pin.display());
    }
    for line in summary::totals(&agent.stats()?) {
        writeln!(std::io::stdout(), "{line}")?;
    }
    Ok(())
}

async fn reload_on(mut hangup: Signal, agent: Arc<Agent>) {
    while hangup.recv().await.is_some() {
        let agent = agent.clone();
        // The outcome is in the log and the metrics.
        let _ = spawn_blocking(move || agent.reload()).await;
    }
}

/// The kernel ends them on time by itself; this clears them away.
async fn end_timed_bans(agent: Arc<Agent>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if let Ok(mut bans) = agent.bans.try_lock()
            && let Err(error) = bans.remove_ended(&agent.datapath)
        {
            log::error!("cannot remove ended bans: {error:#}");
        }
    }
}

/// The kernel writes at most a line a second from each CPU.
async fn relay_diagnostics(mut diagnostics: Diagnostics) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        diagnostics.flush();
    }
}
