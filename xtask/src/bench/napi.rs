//! The kernel thread that does a veth's receiving.

use std::fs;

use anyhow::{Context, Result, bail};
use limiter_testbed::{Namespace, cpus};
use nix::unistd::Pid;

use super::sysfs;

/// A name for an interface that no other on the machine has.
///
/// NAPI threads belong to no network namespace, so only `napi/NAME-ID` tells ours from the host's.
/// Nine characters leave the dash within the fifteen of a thread's name.
pub struct UniqueName(String);

impl UniqueName {
    pub fn new() -> Self {
        Self(format!("b{:08x}", fastrand::u32(..)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

pub struct NapiThread(Pid);

impl NapiThread {
    /// Moves the receiving on `iface` to a thread on `cpu`, under `SCHED_FIFO`.
    pub fn start(namespace: &Namespace, iface: &UniqueName, cpu: usize) -> Result<Self> {
        // A veth has no NAPI without GRO or XDP.
        namespace.offload(&iface.0, "gro on")?;
        // RPS would hand the frames to another CPU, where they would go untimed.
        sysfs::write(namespace, &iface.0, "queues/rx-*/rps_cpus", "0")?;
        sysfs::write(namespace, &iface.0, "threaded", "1")?;
        let threads = kernel_threads(&format!("napi/{}-", iface.0))?;
        let [thread] = threads[..] else {
            bail!("{} has {} NAPI threads in sight, not one", iface.0, threads.len())
        };
        cpus::pin_fifo(thread, cpu)?;
        Ok(Self(thread))
    }

    pub fn id(&self) -> Pid {
        self.0
    }

    /// It sleeps exactly when its ring is empty.
    pub fn has_work(&self) -> Result<bool> {
        Ok(Stat::of(self.0).context("the NAPI thread has ended")?.is_runnable)
    }
}

fn kernel_threads(name_prefix: &str) -> Result<Vec<Pid>> {
    let ids =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let matches = |stat: Stat| stat.is_kernel_thread && stat.name.starts_with(name_prefix);
    Ok(ids.map(Pid::from_raw).filter(|&id| Stat::of(id).is_some_and(matches)).collect())
}

/// From `/proc/PID/stat`.
struct Stat {
    name: String,
    is_runnable: bool,
    is_kernel_thread: bool,
}

impl Stat {
    fn of(id: Pid) -> Option<Self> {
        const PF_KTHREAD: u32 = 0x0020_0000;
        let line = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        let (name, fields) = line.split_once('(')?.1.rsplit_once(") ")?;
        let flags: u32 = fields.split(' ').nth(6)?.parse().ok()?;
        Some(Self {
            name: name.to_owned(),
            is_runnable: fields.starts_with('R'),
            is_kernel_thread: flags & PF_KTHREAD != 0,
        })
    }
}
