//! A queue in front of output that may stall, so that a slow reader or disk cannot hold the agent up.

use std::{collections::VecDeque, time::Duration};

use parking_lot::{Condvar, Mutex, MutexGuard};

const MOST_QUEUED_BYTES: usize = 256 << 10;
/// While the output keeps up, an item is out before its sender goes on, so a crash does not lose it.
const PATIENCE: Duration = Duration::from_millis(250);
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(1);

pub struct Spool<T> {
    queue: Mutex<Queue<T>>,
    changed: Condvar,
}

struct Queue<T> {
    items: VecDeque<(T, usize)>,
    bytes: usize,
    is_writing: bool,
    /// From a wait that ran out, until the queue is empty.
    is_stalled: bool,
}

impl<T> Queue<T> {
    fn is_busy(&self) -> bool {
        self.is_writing || !self.items.is_empty()
    }
}

impl<T> Default for Spool<T> {
    fn default() -> Self {
        let queue =
            Queue { items: VecDeque::new(), bytes: 0, is_writing: false, is_stalled: false };
        Self { queue: queue.into(), changed: Condvar::new() }
    }
}

impl<T> Spool<T> {
    /// Queues an item that takes about `bytes` of memory. False if there is no room for it.
    pub fn push(&self, item: T, bytes: usize) -> bool {
        // A thread that reports its own panic may hold the lock itself.
        let queue = self.queue.try_lock_for(PATIENCE);
        let Some(mut queue) = queue.filter(|queue| queue.bytes <= MOST_QUEUED_BYTES) else {
            return false;
        };
        queue.items.push_back((item, bytes));
        queue.bytes += bytes;
        self.changed.notify_all();
        if !queue.is_stalled {
            self.wait(&mut queue, PATIENCE);
        }
        true
    }

    /// Gives `write` each item in turn, and tells it whether that is the last for now. It needs a thread of its own.
    pub fn drain(&self, mut write: impl FnMut(T, bool)) -> ! {
        let mut queue = self.queue.lock();
        loop {
            queue.is_writing = false;
            queue.is_stalled &= queue.is_busy();
            self.changed.notify_all();
            self.changed.wait_while(&mut queue, |queue| queue.items.is_empty());
            let Some((item, bytes)) = queue.items.pop_front() else { continue };
            (queue.bytes, queue.is_writing) = (queue.bytes - bytes, true);
            let is_last = queue.items.is_empty();
            MutexGuard::unlocked(&mut queue, || write(item, is_last));
        }
    }

    /// Gives what is queued a last moment. False if some item is not out.
    pub fn finish(&self) -> bool {
        let mut queue = self.queue.lock();
        self.wait(&mut queue, PATIENCE_AT_EXIT);
        !queue.is_stalled
    }

    fn wait(&self, queue: &mut MutexGuard<'_, Queue<T>>, limit: Duration) {
        self.changed.wait_while_for(queue, |queue| queue.is_busy(), limit);
        queue.is_stalled = queue.is_busy();
    }
}
