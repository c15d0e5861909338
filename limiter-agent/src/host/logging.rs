//! Output that cannot hold the agent up. A thread does the writing, and what finds no room is counted.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    io::{self, Write},
    panic,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

use env_logger::{Builder, Env, Target};
use limiter_policy::text::counted;

use crate::host::{privileges, spool::Spool};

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
struct Lines {
    spool: Spool<Vec<u8>>,
    /// Those lost since the output last said so.
    unreported: AtomicU64,
}

impl Lines {
    fn lose_one(&self) {
        self.unreported.fetch_add(1, Relaxed);
        LOST.fetch_add(1, Relaxed);
    }
}

/// Each write is a line, which goes out whole or is counted as lost. None fails.
#[derive(Clone, Default)]
pub struct Outlet(Arc<Lines>);

impl Outlet {
    /// Writes the queued lines. It needs a thread of its own.
    pub fn drain_to(&self, mut output: impl Write) -> ! {
        // Capabilities belong to a thread, and this one may start before the agent sheds its own.
        privileges::shed_all();
        let mut write = |line: &[u8]| output.write_all(line).and_then(|()| output.flush());
        self.0.spool.drain(|line, is_last| {
            if write(&line).is_err() {
                self.0.lose_one();
            } else if is_last && let lost @ 1.. = self.0.unreported.swap(0, Relaxed) {
                let lost = counted(lost, "line");
                write(format!("warning: {lost} of this log could not be written\n").as_bytes())
                    .ok();
            }
        })
    }

    /// Sends the text of each panic here. The default hook would wait for ever for a stalled reader.
    pub fn report_panics(&self) {
        let outlet = self.clone();
        panic::set_hook(Box::new(move |panic| {
            let (thread, trace) = (thread::current(), Backtrace::capture());
            let mut text = format!("thread '{}' {panic}\n", thread.name().unwrap_or_default());
            if trace.status() == BacktraceStatus::Captured {
                text += &trace.to_string();
            }
            outlet.enqueue(text.as_bytes());
        }));
    }

    fn enqueue(&self, line: &[u8]) {
        if !self.0.spool.push(line.to_vec(), line.len()) {
            self.0.lose_one();
        }
    }

    /// Gives what is queued a last moment. False if some line is not out.
    pub fn finish(&self) -> bool {
        self.0.spool.finish() && self.0.unreported.load(Relaxed) == 0
    }
}

impl Write for Outlet {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.enqueue(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
