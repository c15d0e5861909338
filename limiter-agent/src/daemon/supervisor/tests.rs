use std::{
    future::pending,
    sync::atomic::{AtomicU32, Ordering::SeqCst},
};

use anyhow::{anyhow, bail};
use tokio::sync::Notify;

use super::*;
use crate::host::panics::{Critical, blocking};

#[derive(Default)]
struct Runs {
    count: AtomicU32,
    recovered: Notify,
}

#[tokio::test]
async fn a_task_is_restarted_after_a_panic_an_error_and_a_panic_while_blocking() {
    let (supervisor, runs) = (Supervisor::default(), Arc::new(Runs::default()));
    async fn flaky(runs: Arc<Runs>) -> Result<Infallible> {
        match runs.count.fetch_add(1, SeqCst) {
            0 => panic!("first"),
            1 => bail!("second"),
            2 => blocking(|| panic!("third")).await,
            _ => runs.recovered.notify_one(),
        }
        pending().await
    }
    supervisor.spawn(Task::Summary, &runs, |runs| flaky(runs.clone()));
    runs.recovered.notified().await;
    assert_eq!((runs.count.load(SeqCst), supervisor.failure.get()), (4, None));
}

#[tokio::test]
async fn a_thread_that_keeps_dying_stops_the_agent() {
    let (supervisor, runs) = (Supervisor::default(), AtomicU32::new(1));
    let work = move || panic!("run {}", runs.fetch_add(1, SeqCst));
    supervisor.spawn_thread(Task::Fleet, work).unwrap();
    assert_eq!(supervisor.failure().await, "task fleet died 5 times in a row: panic: run 5");
}

#[tokio::test]
async fn a_panic_under_a_critical_lock_stops_the_agent_at_the_next_use() {
    let (supervisor, state) = (Supervisor::default(), Arc::new(Critical::new("the bans", ())));
    catch(|| state.lock().map(|_held| panic!("half done"))).unwrap_err();
    async fn user(state: Arc<Critical<()>>) -> Result<Infallible> {
        drop(state.lock()?);
        bail!("the lock was given out")
    }
    supervisor.spawn(Task::BanExpiry, &state, |state| user(state.clone()));
    let reason = supervisor.failure().await;
    assert!(reason.starts_with("task ban_expiry died: a panic may have left the bans"), "{reason}");
}

#[tokio::test]
async fn a_panic_in_a_handler_is_recorded_and_stops_nothing() {
    let (supervisor, folder) = (Supervisor::default(), tempfile::tempdir().unwrap());
    supervisor.record_in(Log::for_command(folder.path()));
    supervisor.spawn_handler(Task::Metrics, async { panic!("bad request") }).await.unwrap();
    let file = crate::features::events::Stream::Agent;
    let events = folder.path().join("events");
    let text = std::fs::read_to_string(file.path(&events, file.numbers(&events).unwrap()[0]));
    assert!(text.unwrap().contains("task metrics failed to answer a request: panic: bad request"));
    assert_eq!(supervisor.failure.get(), None);
}

#[test]
fn pauses_double_and_a_healthy_run_resets_them() {
    let (supervisor, mut deaths, short) = (Supervisor::default(), 0, Duration::ZERO);
    let pauses = [short, short, short, short, HEALTHY_AFTER, short].map(|ran_for| {
        supervisor.on_death(Task::Audit, &anyhow!("no"), ran_for, &mut deaths).unwrap().as_millis()
    });
    assert_eq!(pauses, [100, 200, 400, 800, 100, 200]);
}
