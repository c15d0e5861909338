//! The real kernel program, attached to nothing and on a clock of the caller's choosing.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use limiter_common::{state::Simulation, time::Moment};

use super::{Datapath, Options, sys};
use crate::policy::Policy;

const XDP_DROP: u32 = 1;
const XDP_PASS: u32 = 2;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Outcome {
    Passed,
    Dropped,
}

pub struct Simulator {
    pub datapath: Datapath,
    program: OwnedFd,
}

impl Simulator {
    pub fn new(policy: Policy, options: Options) -> Result<Self> {
        let (datapath, _) =
            Datapath::load(Arc::new(policy), Options { simulated: true, ..options })?;
        let program = datapath.generation().program("limiter_xdp")?;
        Ok(Self { datapath, program })
    }

    pub fn reload(&mut self, policy: Policy) -> Result<()> {
        self.datapath.reload(Arc::new(policy))?;
        self.program = self.datapath.generation().program("limiter_xdp")?;
        Ok(())
    }

    /// Judges an Ethernet frame that arrives when the clock reads `time`.
    pub fn judge(&self, frame: &[u8], time: Duration) -> Result<Outcome> {
        let now = Moment::from_nanos(time.as_nanos() as u64);
        self.datapath.tables.simulation.set(&0, Simulation { now })?;
        let action = sys::test_run(self.program.as_fd(), &mut frame.to_vec())
            .context("the kernel would not run the program on a packet")?;
        Ok(match action {
            XDP_PASS => Outcome::Passed,
            XDP_DROP => Outcome::Dropped,
            _ => bail!("the kernel program returned {action}"),
        })
    }
}
