//! The running agent: start, serve, stop.

mod caps;
pub mod control;
mod enforcer;
mod metrics;
mod monitor;
mod pressure;
mod refusals;
mod splices;
mod summary;
mod watch;

use std::{io::Write, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use limiter_policy::{AgentSettings, Config, Flags, RedisUrl, text::listed};
use parking_lot::Mutex;
use sd_notify::NotifyState;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::spawn_blocking,
};

use crate::{
    daemon::{
        control::Responder,
        enforcer::{Caller, Enforcer, Wanted},
        monitor::Monitor,
    },
    datapath::{Datapath, Diagnostics, Options},
    diagnose::audit::Session,
    features::{bans::Bans, conn_limit::Caps, events::Log, fleet::Fleet},
    host::{fallback::or_without, logging::Outlet, privileges, systemd},
};

/// What a mistake in the settings can fail comes before the first attach, and so changes nothing.
#[tokio::main(flavor = "current_thread")]
pub async fn run(flags: Flags) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let hangup = signal(SignalKind::hangup())?;

    let Config { agent: settings, policy, files, sizes, warnings } = Config::load(&flags)?;
    let (wanted, session) = (Wanted::find(&settings, &policy, &[])?, Session::own());
    let Datapath {
        rules,
        attachment,
        bans,
        sweeper,
        diagnostics,
        buckets,
        shared_buckets,
        counters,
    } = Datapath::load(
        Arc::new(policy),
        Options { fleet: settings.redis.is_some(), ..Options::new(settings.max_keys) },
        settings.pin.as_deref(),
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
        Log::for_agent(&state_dir, settings.events)
    } else {
        Log::default()
    };
    let bans = Arc::new(Mutex::new(bans));
    shed_privileges(&settings, &files)?;

    let AgentSettings { redis, redis_prefix, max_keys, pin, .. } = settings.clone();
    let fleet = redis.map(|url| Fleet::new(&url, &redis_prefix, shared_buckets, max_keys));
    let fleet = fleet.transpose()?;
    let monitor = Monitor {
        counters,
        current: rules.current(),
        links: attachment.links(),
        caps: Caps::new(events.clone()).into(),
        events,
        fleet: fleet.as_ref().map(|(fleet, _)| fleet.clone()),
        max_keys,
        reload_ok: Arc::new(true.into()),
        held_lost: Arc::default(),
        census: Arc::default(),
        awaited: Arc::default(),
        auditor: Arc::default(),
    };
    let mut enforcer = Enforcer::new(flags, (settings, sizes), rules, attachment, monitor.clone());
    enforcer.start(wanted)?;
    fleet.map_or(Ok(()), |(fleet, syncer)| fleet.join(syncer))?;
    let enforcer = Arc::new(Mutex::new(enforcer));

    tokio::spawn(relay_diagnostics(diagnostics));
    tokio::spawn(summary::log_refusals(monitor.clone()));
    tokio::spawn(pressure::relieve(sweeper));
    tokio::spawn(pressure::warn(monitor.clone()));
    tokio::spawn(splices::tend(monitor.clone()));
    tokio::spawn(caps::tend(monitor.clone()));
    let recorder = Arc::new(Mutex::new(refusals::Recorder::new(monitor.clone(), buckets.clone())));
    tokio::spawn(refusals::record(recorder.clone()));
    tokio::spawn(watch::audit(monitor.clone()));
    tokio::spawn(watch::note_redis(monitor.clone()));
    tokio::spawn(reload_on(hangup, enforcer.clone()));
    tokio::spawn(end_timed_bans(bans.clone()));
    if let Some(socket) = socket {
        let (monitor, enforcer, bans) = (monitor.clone(), enforcer.clone(), bans.clone());
        tokio::spawn(socket.serve(Arc::new(Responder {
            monitor,
            buckets,
            bans,
            enforcer,
            holders: Default::default(),
            state_dir,
        })));
    }
    if let Some(listener) = listener {
        log::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        tokio::spawn(metrics::serve(listener, monitor.clone()));
    }
    enforcer.lock().announce(warnings, session);
    crate::host::memory::release_freed();
    let links = monitor.links.all().into_iter();
    let places = links.map(|link| format!("{} ({} mode)", link.interface.name, link.mode));
    let places = Some(listed(places, "and")).filter(|places| !places.is_empty());
    let places = places.unwrap_or_else(|| "no interface yet".to_owned());
    monitor.events.note("start", format!("started, and attached to {places}"));
    log::info!("ready on {places}");

    systemd::notify(&[NotifyState::Ready]);
    tokio::spawn(systemd::feed_watchdog());

    tokio::select! {
        () = watch::keep_attached(&monitor, &enforcer) => log::info!("stopping, because the pin was detached"),
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    systemd::notify(&[NotifyState::Stopping]);
    enforcer.lock().stop();
    recorder.lock().tick(true).ok();
    bans.lock().tend().ok();
    let stays = pin.is_some() && !monitor.links.were_detached();
    monitor.events.note(
        "stop",
        if stays { "stopped, and left the limits pinned" } else { "stopped, and ended the limits" },
    );
    monitor.fleet.iter().for_each(Fleet::leave);
    if let Some(pin) = pin.filter(|_| stays) {
        log::info!("the limits stay in force until `limiter-agent detach --pin {}`", pin.display());
    }
    let (mut stdout, totals) =
        (Outlet::to(std::io::stdout())?, summary::totals(&monitor.counters.stats()?));
    totals.iter().try_for_each(|line| stdout.write_all(format!("{line}\n").as_bytes()))?;
    if !stdout.finish() {
        log::warn!("standard output would not take the totals: {}", totals.join("; "));
    }
    Ok(())
}

/// It goes on reading `files`, and writing where `settings` say.
fn shed_privileges(settings: &AgentSettings, files: &[PathBuf]) -> Result<()> {
    let written =
        [Some(&*settings.state_dir.at), settings.control.at.parent(), settings.pin.as_deref()];
    privileges::shed(
        &files.iter().map(|file| &**file).collect::<Vec<_>>(),
        &written.into_iter().flatten().collect::<Vec<_>>(),
        settings.redis.as_ref().and_then(RedisUrl::socket),
    )
}

async fn reload_on(mut hangup: Signal, enforcer: Arc<Mutex<Enforcer>>) {
    while hangup.recv().await.is_some() {
        let enforcer = enforcer.clone();
        // The outcome is in the log and the metrics.
        let _ = spawn_blocking(move || enforcer.lock().reload(Caller::default())).await;
    }
}

/// The kernel ends them on time by itself; this clears them away.
async fn end_timed_bans(bans: Arc<Mutex<Bans>>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let bans = bans.clone();
        if let Ok(Err(error)) = spawn_blocking(move || bans.lock().tend()).await {
            log::error!(
                "ended bans drop nothing, but cannot be cleared away; a restart does that: {error:#}"
            );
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
