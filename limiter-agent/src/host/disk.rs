//! Writing to `state_dir`, and noticing a disk that has stopped answering. A write to one blocks, and reports no error.

use std::{
    fs::{self, File},
    io,
    path::Path,
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use limiter_policy::text::seconds;
use parking_lot::Mutex;

const STALLED_AFTER: Duration = Duration::from_secs(2);

/// Since when each thread that is using `state_dir` has waited for it.
static WAITING: Mutex<Vec<(ThreadId, Instant)>> = Mutex::new(Vec::new());

/// Hold one while this thread uses `state_dir`.
pub struct Wait(ThreadId);

impl Wait {
    pub fn begin() -> Self {
        let thread = thread::current().id();
        WAITING.lock().push((thread, Instant::now()));
        Self(thread)
    }
}

/// Says that the disk has answered this thread, in the middle of a long job.
pub fn note_progress() {
    let (own, now) = (thread::current().id(), Instant::now());
    WAITING.lock().iter_mut().filter(|(thread, _)| *thread == own).for_each(|it| it.1 = now);
}

impl Drop for Wait {
    fn drop(&mut self) {
        let mut waiting = WAITING.lock();
        // One wait may be inside another, and then the inner one ends first.
        if let Some(last) = waiting.iter().rposition(|(thread, _)| *thread == self.0) {
            waiting.remove(last);
        }
    }
}

/// Puts `draft` in the place of `path`, so that a power cut leaves one or the other.
pub fn rename_durably(draft: &Path, path: &Path) -> io::Result<()> {
    fs::rename(draft, path)?;
    File::open(path.with_file_name("."))?.sync_all()
}

/// `None` while the disk answers.
pub fn stalled_for() -> Option<Duration> {
    let longest = WAITING.lock().iter().map(|(_, since)| since.elapsed()).max();
    longest.filter(|&waited| waited >= STALLED_AFTER)
}

pub fn stall_in_words(waited: Duration) -> String {
    format!(
        "the disk is stalled: a write to state_dir has waited for {}",
        seconds(waited.as_secs_f64())
    )
}
