//! Keeping a panic from being lost, and from spreading.

use std::{
    any::Any,
    future::{pending, poll_fn},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    pin::pin,
    sync::{MutexGuard, PoisonError, TryLockError},
    task::Poll,
    time::Duration,
};

use anyhow::{Error, Result, anyhow};

/// Turns a panic in `work` into an error. The caller decides whether it is safe to go on with the
/// data that `work` was changing.
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| anyhow!("panic: {}", message(&*panic)))
}

/// [`catch`] for a future.
pub async fn catch_async<T>(work: impl Future<Output = T>) -> Result<T> {
    let mut work = pin!(work);
    poll_fn(|context| match catch(|| work.as_mut().poll(context)) {
        Ok(progress) => progress.map(Ok),
        Err(panic) => Poll::Ready(Err(panic)),
    })
    .await
}

fn message(panic: &(dyn Any + Send)) -> &str {
    let formatted = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref().copied().or_else(formatted).unwrap_or("no message")
}

/// Runs `work` on a thread that may block. If `work` panics, so does the calling task, so the
/// supervisor sees it.
#[expect(clippy::disallowed_methods, reason = "this is the wrapper that all others use")]
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the calling task.
        Err(Err(_cancelled)) => pending().await,
    }
}

/// A lock for state that must agree with the kernel or the disk, such as the bans.
///
/// A panic under this lock may leave the state half-changed, so [`Critical::lock`] fails from then
/// on. Each such lock needs a task that takes it often and whose death stops the agent. The next
/// start then builds the state again from the files.
pub struct Critical<T> {
    what: &'static str,
    #[expect(clippy::disallowed_types, reason = "poisoning is the purpose of this type")]
    state: std::sync::Mutex<T>,
}

impl<T> Critical<T> {
    /// `what` names the state in messages, such as "the bans".
    pub fn new(what: &'static str, state: T) -> Self {
        Self { what, state: state.into() }
    }

    pub fn lock(&self) -> Result<MutexGuard<'_, T>> {
        self.state.lock().map_err(|_| self.damaged())
    }

    /// The same, but it stops waiting with whatever error `obstacle` comes to give.
    pub fn lock_unless(&self, obstacle: impl Fn() -> Option<Error>) -> Result<MutexGuard<'_, T>> {
        const POLL: Duration = Duration::from_millis(2);
        loop {
            match self.state.try_lock() {
                Ok(guard) => return Ok(guard),
                Err(TryLockError::Poisoned(_)) => return Err(self.damaged()),
                Err(TryLockError::WouldBlock) => obstacle().map_or(Ok(()), Err)?,
            }
            std::thread::sleep(POLL);
        }
    }

    fn damaged(&self) -> Error {
        anyhow!("a panic may have left {} half-changed, so the agent must restart", self.what)
    }

    /// For cleaning up at exit, which is worth trying even after a panic.
    pub fn lock_even_if_damaged(&self) -> MutexGuard<'_, T> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
