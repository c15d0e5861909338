//! Starts the agent's tasks and threads, and restarts one that dies or stops the agent.
//!
//! A task dies by a panic or by returning an error. Its type, `Result<Infallible>`, leaves it no other
//! way to return. [`list`] names every task and says what its death leads to.

mod list;
#[cfg(test)]
mod tests;

use std::{
    convert::Infallible,
    io,
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Error, Result};
use tokio::{sync::SetOnce, task::JoinHandle, time::sleep};

use self::list::OnDeath;
pub use self::list::Task;
use crate::{
    features::events::Log,
    host::panics::{catch, catch_async},
};

/// The pause before the first restart. It doubles with each further death.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The agent stops when one task has died this many times in a row.
const MOST_DEATHS: u32 = 5;
/// After a task has run for this long, its earlier deaths no longer count.
const HEALTHY_AFTER: Duration = Duration::from_secs(60);

/// A clone is a handle on the same supervisor.
#[derive(Clone, Default)]
pub struct Supervisor {
    /// Unset until the agent has its state folder.
    events: Arc<OnceLock<Log>>,
    /// The first reason to stop the agent.
    failure: Arc<SetOnce<String>>,
}

impl Supervisor {
    /// From now on, deaths go to the event file as well as to the log.
    pub fn record_in(&self, events: Log) {
        self.events.get_or_init(|| events);
    }

    /// Waits until a death must stop the agent, and returns the reason.
    pub async fn failure(&self) -> String {
        self.failure.wait().await.clone()
    }

    /// Runs `start(state)` as a task, and calls it again for each restart.
    pub fn spawn<S, F>(&self, task: Task, state: &S, start: fn(&S) -> F)
    where
        S: Clone + Send + 'static,
        F: Future<Output = Result<Infallible>> + Send + 'static,
    {
        let (supervisor, mut state, mut deaths) = (self.clone(), state.clone(), 0);
        spawn_unsupervised(async move {
            loop {
                let (started, state) = (Instant::now(), &mut state);
                let Err(cause) = catch_async(async move { start(state).await }).await.flatten();
                match supervisor.on_death(task, &cause, started.elapsed(), &mut deaths) {
                    Some(pause) => sleep(pause).await,
                    None => return,
                }
            }
        });
    }

    /// Runs `work` on a new thread, and calls it again there for each restart. It may return `Ok`
    /// only because its owner has asked it to stop.
    pub fn spawn_thread(
        &self,
        task: Task,
        mut work: impl FnMut() -> Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (supervisor, mut deaths) = (self.clone(), 0);
        let supervise = move || {
            loop {
                let started = Instant::now();
                let Err(cause) = catch(&mut work).flatten() else { return };
                match supervisor.on_death(task, &cause, started.elapsed(), &mut deaths) {
                    Some(pause) => thread::sleep(pause),
                    None => return,
                }
            }
        };
        thread::Builder::new().name(task.to_string()).spawn(supervise).map(drop)
    }

    /// Serves one connection of the server `task`. A panic is reported, and ends only that connection.
    pub fn spawn_handler(
        &self,
        task: Task,
        handler: impl Future<Output = ()> + Send + 'static,
    ) -> JoinHandle<()> {
        let supervisor = self.clone();
        spawn_unsupervised(async move {
            if let Err(panic) = catch_async(handler).await {
                supervisor.report_failed_request(task, &panic);
            }
        })
    }

    pub fn report_failed_request(&self, task: Task, panic: &Error) {
        self.report(format!("task {task} failed to answer a request: {panic:#}"));
    }

    /// Returns the pause before the restart, or `None` if the agent is to stop.
    fn on_death(
        &self,
        task: Task,
        cause: &Error,
        ran_for: Duration,
        deaths: &mut u32,
    ) -> Option<Duration> {
        *deaths = if ran_for < HEALTHY_AFTER { *deaths + 1 } else { 1 };
        if task.on_death() == OnDeath::Restart && *deaths < MOST_DEATHS {
            let pause = FIRST_PAUSE * 2u32.pow(*deaths - 1);
            self.report(format!("task {task} died, and restarts in {pause:?}: {cause:#}"));
            return Some(pause);
        }
        let times = if *deaths > 1 { format!(" {deaths} times in a row") } else { String::new() };
        let reason = format!("task {task} died{times}: {cause:#}");
        self.report(reason.clone());
        // If another task has failed first, its reason stands.
        self.failure.set(reason).ok();
        None
    }

    fn report(&self, message: String) {
        // The panic may have come from writing to the log or the event file, and may come again.
        catch(|| log::error!("{message}")).ok();
        catch(|| self.events.get().map(|events| events.note("task_failed", message))).ok();
    }
}

#[expect(clippy::disallowed_methods, reason = "the callers catch their tasks' panics")]
fn spawn_unsupervised(task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(task)
}
