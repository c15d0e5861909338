//! Keeping one row's load on the limiter alone, for a profiler.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use limiter_testbed::{Process, Signal};
use nix::unistd::Pid;

use super::batch::{self, TURN};
use super::measure::{checked_share, introduce_sources};
use super::rows::Row;
use super::subject::{Limiter, Subject};
use super::traffic;

/// Sends for `duration`. With a `profile`, perf records the receiving into that file meanwhile.
pub fn row(binary: &Path, row: &Row, duration: Duration, profile: Option<&Path>) -> Result<()> {
    let mut limiter = Limiter::new(binary, row)?;
    introduce_sources(&[&limiter], 1, row)?;
    limiter.ensure_table_as_meant(row)?;
    let (rig, before) = (limiter.rig(), limiter.tally()?);
    let thread = rig.queues[0].napi.id();
    let perf = profile.map(|file| record(thread, file)).transpose()?;
    eprintln!("Holding for {duration:?}. The limiter runs in thread {thread}");

    let (started, mut rounds) = (Instant::now(), 0);
    while started.elapsed() < duration {
        batch::time_turn(&rig.queues, &traffic::turn(row, rig.link(), rounds))?;
        rounds += 1;
    }
    if let Some(mut perf) = perf {
        ensure!(perf.is_running()?, "perf ended early: {}", perf.stderr()?);
        perf.signal(Signal::SIGINT)?;
        eprint!("{}", perf.wait()?.stderr);
    }

    let sent = (TURN * rig.queues.len()) as u64 * u64::from(rounds);
    let share = checked_share(row.fate, before, limiter.tally()?, sent)?;
    println!("{sent} packets, {:.2}% of them as the case intends", 100.0 * share);
    limiter.ensure_side_process_lasted()
}

fn record(thread: Pid, file: &Path) -> Result<Process> {
    let mut perf = Command::new("perf");
    // The thread runs for a small share of the time, so the default rate gives few samples.
    perf.args(["record", "--freq", "20000", "--tid", &thread.to_string(), "--output"]).arg(file);
    Process::spawn(perf).context("starting perf")
}
