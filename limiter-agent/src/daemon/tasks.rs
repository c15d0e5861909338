//! Giving each task what it needs. [`Task`] says what each is for.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use tokio::{net::TcpListener, signal::unix::Signal, sync::Mutex as AsyncMutex, time::sleep};

use super::{
    Agent,
    control::{Responder, Socket},
    enforcer::{Caller, Enforcer},
    metrics, pressure, summary,
    supervisor::Task,
    watch,
};
use crate::{
    datapath::{Diagnostics, Resizer, Sweeper},
    features::{bans, challenge, conn_limit, events::refusals, fleet, traffic},
    host::{
        panics::{Critical, blocking},
        systemd,
    },
};

/// The parts that only one task uses.
pub struct Inputs {
    pub hangup: Signal,
    pub sweeper: Sweeper,
    pub resizer: Resizer,
    pub diagnostics: Diagnostics,
    pub socket: Option<Socket>,
    pub responder: Responder,
    pub listener: Option<TcpListener>,
}

impl Agent {
    /// The supervisor keeps each task's state, so that it outlives a panic of the task.
    pub(super) fn spawn_tasks(&self, inputs: Inputs) {
        let Inputs { hangup, sweeper, resizer, diagnostics, socket, responder, listener } = inputs;
        let Self { supervisor, monitor, .. } = self;
        let hangup = (Arc::new(AsyncMutex::new(hangup)), self.enforcer.clone());
        let sweeper = Arc::new(Mutex::new(sweeper));
        let resizer = (Arc::new(Mutex::new(resizer)), monitor.events.clone());
        let diagnostics = Arc::new(Mutex::new(diagnostics));

        supervisor.spawn(Task::Interfaces, self, |it| {
            watch::keep_attached(it.monitor.links.clone(), it.enforcer.clone(), it.detached.clone())
        });
        supervisor.spawn(Task::Sighup, &hangup, |(signal, enforcer)| {
            reload_on(signal.clone(), enforcer.clone())
        });
        supervisor.spawn(Task::BanExpiry, &self.bans, |it| bans::remove_expired(it.clone()));
        supervisor.spawn(Task::Sweeper, &sweeper, |it| pressure::relieve(it.clone()));
        supervisor.spawn(Task::Resizer, &resizer, |(resizer, events)| {
            pressure::resize(resizer.clone(), events.clone())
        });
        supervisor.spawn(Task::Traffic, &monitor.traffic, |it| traffic::keep_reading(it.clone()));
        supervisor.spawn(Task::Splices, monitor, |it| {
            challenge::tend_splices(it.current.clone(), it.splices.clone())
        });
        supervisor.spawn(Task::ConnLimit, monitor, |it| {
            let limits = it.conn_limits.clone();
            conn_limit::keep_counting(limits, it.current.clone(), it.counters.clone())
        });
        supervisor.spawn(Task::RefusalEvents, &self.recorder, |it| refusals::record(it.clone()));
        if let Some(fleet) = monitor.fleet.clone() {
            let state = (fleet, monitor.events.clone());
            supervisor.spawn(Task::RedisEvents, &state, |(fleet, events)| {
                fleet::record_outages(fleet.clone(), events.clone())
            });
        }
        supervisor.spawn(Task::Summary, &monitor.counters, |it| summary::log_refusals(it.clone()));
        supervisor.spawn(Task::Pressure, monitor, |it| pressure::warn(it.clone()));
        supervisor.spawn(Task::Audit, monitor, |it| watch::audit(it.clone()));
        supervisor.spawn(Task::KernelLog, &diagnostics, |it| relay_kernel_log(it.clone()));
        if let Some(socket) = socket {
            let state = (Arc::new(socket), Arc::new(responder), supervisor.clone());
            supervisor.spawn(Task::Control, &state, |(socket, responder, supervisor)| {
                socket.clone().serve(responder.clone(), supervisor.clone())
            });
        }
        if let Some(listener) = listener {
            let state = (Arc::new(listener), monitor.clone(), supervisor.clone());
            supervisor.spawn(Task::Metrics, &state, |(listener, monitor, supervisor)| {
                metrics::serve(listener.clone(), monitor.clone(), supervisor.clone())
            });
        }
        if let Some(limit) = sd_notify::watchdog_enabled() {
            supervisor.spawn(Task::Watchdog, &limit, |&limit| systemd::feed_watchdog(limit));
        }
    }
}

async fn reload_on(
    hangup: Arc<AsyncMutex<Signal>>,
    enforcer: Arc<Critical<Enforcer>>,
) -> Result<Infallible> {
    while hangup.lock().await.recv().await.is_some() {
        let enforcer = enforcer.clone();
        // The enforcer reports the outcome of the reload in the log and the metrics.
        blocking(move || enforcer.lock().map(|mut it| drop(it.reload(Caller::default())))).await?;
    }
    bail!("it can no longer receive signals")
}

/// The kernel program writes at most one line a second from each CPU, so this is often enough.
async fn relay_kernel_log(diagnostics: Arc<Mutex<Diagnostics>>) -> Result<Infallible> {
    loop {
        sleep(Duration::from_secs(1)).await;
        diagnostics.lock().flush();
    }
}
