//! The kernel's side, as the agent sees it. No other module touches aya or the `bpf` call.

mod encode;
mod generation;
mod link;
mod object;
mod simulator;
mod stats;
mod sys;
mod tables;

use std::{os::fd::AsFd, sync::Arc};

use anyhow::{Context, Result, ensure};
use rustix::thread::CapabilitySet;

use self::{generation::Generation, tables::Tables};
pub use self::{
    link::Link,
    simulator::{Outcome, Simulator},
    stats::{RuleStats, Stats, failure_name, verdict_name},
};
use crate::{
    interfaces::Interface,
    policy::{Mode, Policy},
};

/// Passes the kernel program's log lines on when it is flushed.
pub type Diagnostics = aya_log::EbpfLogger<&'static dyn log::Log>;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub max_keys: u32,
    /// Marks change no verdict, which tests check by turning them off.
    pub marks: bool,
    pub simulated: bool,
}

impl Options {
    pub fn new(max_keys: u32) -> Self {
        Self { max_keys, marks: true, simulated: false }
    }
}

pub struct Datapath {
    pub options: Options,
    tables: Tables,
    generation: Generation,
}

impl Datapath {
    pub fn load(policy: Arc<Policy>, options: Options) -> Result<(Self, Diagnostics)> {
        check_privileges()?;
        let (tables, diagnostics) = Tables::create(options.max_keys)?;
        let generation = Generation::load(policy, &tables, &options)?;
        Ok((Self { options, tables, generation }, diagnostics))
    }

    pub fn attach(&self, interface: &Interface, mode: Mode) -> Result<Link> {
        Link::attach(self.generation.program("limiter_xdp")?.as_fd(), interface, mode)
    }

    pub fn stats(&self) -> Result<Stats> {
        self.generation.stats()
    }
}

fn check_privileges() -> Result<()> {
    let held = rustix::thread::capabilities(None)?.effective;
    let loads = held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
        || held.contains(CapabilitySet::SYS_ADMIN);
    ensure!(
        loads && held.contains(CapabilitySet::NET_ADMIN),
        "this needs root: run it with sudo, or give it CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN"
    );
    Ok(())
}

fn cpu_count() -> Result<u32> {
    let count =
        aya::util::nr_cpus().map_err(|(_, error)| error).context("cannot count the CPUs")?;
    Ok(count as u32)
}
