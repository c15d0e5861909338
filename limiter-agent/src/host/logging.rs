//! Output that cannot hold the agent up. A thread does the writing, and what finds no room is counted.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    collections::VecDeque,
    io::{self, Write},
    panic,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use env_logger::{Builder, Env, Target};
use limiter_policy::text::counted;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::host::privileges;

const MOST_QUEUED_BYTES: usize = 256 << 10;
/// While the reader keeps up, a line is out before the agent goes on, so a crash does not lose it.
const PATIENCE: Duration = Duration::from_millis(250);
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(1);

static LOST: AtomicU64 = AtomicU64::new(0);

/// How many lines could not be written.
pub fn lost() -> u64 {
    LOST.load(Relaxed)
}

/// Sends the log to `output`, which is to reach standard error.
pub fn start(output: impl Write + Send + 'static) {
    // The loader says thousands of things at `debug`, which `RUST_LOG=debug,aya=debug` still shows.
    Builder::new()
        .filter_module("aya", log::LevelFilter::Error)
        .filter_module("netlink_packet_route", log::LevelFilter::Error)
        .parse_env(Env::default().default_filter_or("info"))
        .format_target(false)
        .target(Target::Pipe(Box::new(output)))
        .init();
}

#[derive(Default)]
struct Queue {
    /// The first stays while it is being written.
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    /// From a wait that ran out, until the queue is empty.
    is_stalled: bool,
    unreported: u64,
}

impl Queue {
    fn push(&mut self, line: Vec<u8>) {
        self.bytes += line.len();
        self.lines.push_back(line);
    }

    fn lose_one(&mut self) {
        self.unreported += 1;
        LOST.fetch_add(1, Relaxed);
    }
}

/// Each write is a line, which goes out whole or is counted as lost. None fails.
#[derive(Clone, Default)]
pub struct Outlet(Arc<(Mutex<Queue>, Condvar)>);

impl Outlet {
    /// Writes the queued lines. It needs a thread of its own.
    pub fn drain_to(&self, mut output: impl Write) -> ! {
        // Capabilities belong to a thread, and this one may start before the agent sheds its own.
        privileges::shed_all();
        let (queue, changed) = &*self.0;
        loop {
            let mut queue = queue.lock();
            changed.wait_while(&mut queue, |it| it.lines.is_empty());
            let line = queue.lines[0].clone();
            let write = || output.write_all(&line).and_then(|()| output.flush());
            let written = MutexGuard::unlocked(&mut queue, write);
            queue.lines.pop_front();
            queue.bytes -= line.len();
            if written.is_err() {
                queue.lose_one();
            } else if queue.lines.is_empty() && queue.unreported > 0 {
                let lost = counted(std::mem::take(&mut queue.unreported), "line");
                queue.push(format!("warning: {lost} of this log could not be written\n").into());
            }
            queue.is_stalled &= !queue.lines.is_empty();
            changed.notify_all();
        }
    }

    fn wait(&self, queue: &mut MutexGuard<'_, Queue>, limit: Duration) {
        self.0.1.wait_while_for(queue, |queue| !queue.lines.is_empty(), limit);
        queue.is_stalled = !queue.lines.is_empty();
    }

    /// Sends the text of each panic here. The default hook would wait for ever for a stalled reader.
    pub fn report_panics(&self) {
        let (outlet, default_hook) = (self.clone(), panic::take_hook());
        panic::set_hook(Box::new(move |panic| {
            // The thread that is panicking may hold the lock itself.
            let Some(queue) = outlet.0.0.try_lock_for(PATIENCE) else { return default_hook(panic) };
            let (thread, trace) = (thread::current(), Backtrace::capture());
            let mut text = format!("thread '{}' {panic}\n", thread.name().unwrap_or_default());
            if trace.status() == BacktraceStatus::Captured {
                text += &trace.to_string();
            }
            outlet.enqueue(queue, text.as_bytes());
        }));
    }

    fn enqueue(&self, mut queue: MutexGuard<'_, Queue>, line: &[u8]) {
        if queue.bytes > MOST_QUEUED_BYTES {
            return queue.lose_one();
        }
        queue.push(line.to_vec());
        self.0.1.notify_all();
        if !queue.is_stalled {
            self.wait(&mut queue, PATIENCE);
        }
    }

    /// Gives what is queued a last moment. False if some line is not out.
    pub fn finish(&self) -> bool {
        let mut queue = self.0.0.lock();
        self.wait(&mut queue, PATIENCE_AT_EXIT);
        !queue.is_stalled && queue.unreported == 0
    }
}

impl Write for Outlet {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.enqueue(self.0.0.lock(), line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
