//! The real kernel program, attached to nothing and on a clock of the caller's choosing.

use std::{
    net::IpAddr,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use bytemuck::Zeroable;
use limiter_common::{
    counters::{List, Verdict},
    rule::Slot,
    simulation::Simulation,
    state::Key,
    time::Moment,
};

use super::{Datapath, Options, sys};
use crate::policy::Policy;

const XDP_DROP: u32 = 1;
const XDP_PASS: u32 = 2;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Outcome {
    Passed,
    Dropped,
}

/// What one rule made of a packet.
#[derive(Clone, Copy, Debug)]
pub struct Ruling {
    /// Its position in the policy.
    pub rule: usize,
    pub key: Key,
    /// What it asked for, in the rule's unit.
    pub units: u32,
    pub verdict: Verdict,
}

#[derive(Clone, Debug)]
pub struct Judgement {
    pub outcome: Outcome,
    /// `None` if nothing judged the packet.
    pub source: Option<IpAddr>,
    pub list: Option<List>,
    pub rulings: Vec<Ruling>,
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

    /// As [`Simulator::judge`], with the reasons.
    pub fn explain(&self, frame: &[u8], time: Duration) -> Result<Judgement> {
        let outcome = self.judge(frame, time)?;
        let report =
            self.datapath.tables.simulation.get(&0)?.context("the program left no report")?;
        let rulings = (0..self.datapath.policy().rules.len()).filter_map(|rule| {
            let ruling = report.rulings[Slot::of_position(rule).index()];
            let verdict = Verdict::ALL[ruling.verdict as usize];
            (ruling.units > 0).then_some(Ruling {
                rule,
                key: ruling.key,
                units: ruling.units,
                verdict,
            })
        });
        let rulings: Vec<_> = rulings.collect();
        let list = report.list.checked_sub(1).map(|list| List::ALL[list as usize]);
        let source =
            (list.is_some() || !rulings.is_empty()).then(|| report.source.to_ip(report.family));
        Ok(Judgement { outcome, source, list, rulings })
    }

    /// Judges an Ethernet frame that arrives when the clock reads `time`.
    pub fn judge(&self, frame: &[u8], time: Duration) -> Result<Outcome> {
        let now = Moment::from_nanos(time.as_nanos() as u64);
        self.datapath.tables.simulation.set(&0, Simulation { now, ..Simulation::zeroed() })?;
        let action = sys::test_run(self.program.as_fd(), &mut frame.to_vec())
            .context("the kernel would not run the program on a packet")?;
        Ok(match action {
            XDP_PASS => Outcome::Passed,
            XDP_DROP => Outcome::Dropped,
            _ => bail!("the kernel program returned {action}"),
        })
    }
}
