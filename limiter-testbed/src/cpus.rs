//! Which CPU a thread runs on, and at which priority.

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::sys;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// The CPUs that the calling thread may use.
pub fn available() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(THIS_THREAD)?;
    Ok((0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect())
}

/// Keeps the calling thread on `cpu`. A veth receives on the CPU that sends.
pub fn pin(cpu: usize) -> Result<()> {
    pin_thread(THIS_THREAD, cpu)
}

/// Keeps `thread` on `cpu` under `SCHED_FIFO`, at the lowest priority. Two such threads never
/// preempt each other, and starve every ordinary one until they sleep.
pub fn pin_fifo(thread: Pid, cpu: usize) -> Result<()> {
    pin_thread(thread, cpu)?;
    sys::set_scheduler(thread, libc::SCHED_FIFO, 1).context("switching to SCHED_FIFO")
}

fn pin_thread(thread: Pid, cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu)?;
    Ok(sched_setaffinity(thread, &only)?)
}
