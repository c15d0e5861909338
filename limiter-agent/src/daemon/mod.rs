//! The running agent: start, serve, stop.

pub mod control;
mod enforcer;
mod metrics;
mod monitor;
mod pressure;
mod start;
mod stop;
mod summary;
mod supervisor;
mod tasks;
mod watch;

use std::{
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use limiter_policy::Flags;
use parking_lot::Mutex;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::Notify,
};

pub use self::supervisor::Supervisor;
use self::{enforcer::Enforcer, monitor::Monitor, supervisor::Task};
use crate::{
    features::{bans::Bans, events::refusals::Recorder},
    host::{logging::Outlet, panics::Critical},
};

/// The parts that the tasks share, and that the agent needs in order to stop.
#[derive(Clone)]
struct Agent {
    supervisor: Supervisor,
    monitor: Monitor,
    enforcer: Arc<Critical<Enforcer>>,
    bans: Arc<Critical<Bans>>,
    recorder: Arc<Mutex<Recorder>>,
    pin: Option<PathBuf>,
    /// Notified when `limiter-agent detach` has ended enforcement.
    detached: Arc<Notify>,
}

pub fn run(flags: Flags, supervisor: &Supervisor) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(flags, supervisor));
    // A command that waits for a stalled disk must not keep the agent from exiting.
    runtime.shutdown_timeout(Duration::from_secs(5));
    outcome
}

async fn serve(flags: Flags, supervisor: &Supervisor) -> Result<()> {
    // A signal that comes during the start waits until the agent is serving.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let hangup = signal(SignalKind::hangup())?;

    let agent = Agent::start(flags, supervisor, hangup).await?;

    // The tasks serve while this waits.
    let failure = tokio::select! {
        biased;
        reason = supervisor.failure() => Some(reason),
        () = agent.detached.notified() => {
            log::info!("stopping, because the pin was detached");
            None
        }
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
    };

    agent.stop(failure)
}

/// Starts a thread that writes to `output`, so that a slow reader cannot hold up the agent.
pub fn start_output(
    supervisor: &Supervisor,
    mut output: impl Write + Send + 'static,
) -> io::Result<Outlet> {
    let outlet = Outlet::default();
    let queue = outlet.clone();
    supervisor.spawn_thread(Task::Output, move || queue.drain_to(&mut output))?;
    Ok(outlet)
}
