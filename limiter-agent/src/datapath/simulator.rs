//! The real kernel program, attached to nothing and on a clock of the caller's choosing.

use std::{
    net::IpAddr,
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use limiter_common::{
    counters::{List, Verdict},
    rule::Slot,
    simulation::Simulation,
    state::Key,
    time::Moment,
};
use limiter_policy::{Mode, Policy};
use parking_lot::Mutex;

use super::{
    attachment::{Attachment, extra_program, main_program},
    bans::BanMaps,
    buckets::Buckets,
    counters::Counters,
    declared::{Maps, SIMULATION},
    hook::Extra,
    load::Datapath,
    object::Program,
    options::Options,
    resizer::Resizer,
    rules::Rules,
    shared_buckets::SharedBuckets,
    sweeper::Sweeper,
    sys::{self, Mapped},
};
use crate::host::interfaces::Framing;

const XDP_DROP: u32 = 1;
const XDP_PASS: u32 = 2;
const XDP_TX: u32 = 3;
const TC_NEXT: u32 = u32::MAX;
const TC_DROP: u32 = 2;
const TC_REDIRECT: u32 = 7;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Outcome {
    Passed,
    Delayed(Duration),
    Dropped,
    Rejected,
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
    pub bans: BanMaps,
    pub buckets: Buckets,
    pub shared_buckets: SharedBuckets,
    pub counters: Counters,
    rules: Rules,
    attachment: Attachment,
    /// Several threads may judge at once, as CPUs do.
    sweeper: Mutex<Sweeper>,
    resizer: Mutex<Resizer>,
    simulation: Mapped<Simulation<AtomicU64>>,
    mode: Mode,
}

impl Simulator {
    pub fn new(policy: Policy, options: Options) -> Result<Self> {
        Self::in_mode(Mode::Native, policy, options)
    }

    pub fn in_mode(mode: Mode, policy: Policy, options: Options) -> Result<Self> {
        let Datapath {
            rules,
            attachment,
            bans,
            sweeper,
            resizer,
            buckets,
            shared_buckets,
            counters,
            ..
        } = Datapath::load(Arc::new(policy), Options { simulated: true, ..options }, None)?;
        let (sweeper, simulation) = (sweeper.into(), rules.maps.mapped(SIMULATION)?);
        let simulator = Self {
            bans,
            buckets,
            shared_buckets,
            counters,
            rules,
            attachment,
            sweeper,
            resizer: resizer.into(),
            simulation,
            mode,
        };
        simulator.programs()?;
        Ok(simulator)
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.rules.policy()
    }

    pub fn reload(&mut self, policy: Policy) -> Result<()> {
        self.rules.reload(Arc::new(policy), &mut self.attachment)?;
        self.programs().map(drop)
    }

    fn programs(&self) -> Result<(Program, Option<Program>)> {
        let (generation, framing) = (self.rules.generation(), Framing::Ethernet);
        Ok((
            main_program(&generation, self.mode, framing)?,
            extra_program(&generation, Extra::Http, framing)?,
        ))
    }

    /// The length of the next packets whose frames are cut short and whose headers give none.
    pub fn state_length(&self, length: Option<u32>) {
        self.simulation.length.store(length.unwrap_or(0).into(), Relaxed);
    }

    /// As [`Simulator::judge`], with the reasons.
    pub fn explain(&self, frame: &[u8], time: Duration) -> Result<Judgement> {
        let report = &self.simulation;
        let take = |word: &AtomicU64| word.swap(0, Relaxed);
        let take_key =
            |words: &[AtomicU64; 3]| bytemuck::cast::<_, Key>(words.each_ref().map(take));
        let units = report.rulings.iter().map(|ruling| &ruling.units);
        units.chain(&report.source).chain([&report.list]).for_each(|word| word.store(0, Relaxed));
        let outcome = self.judge(frame, time)?;
        let rulings = (0..self.policy().rules.len()).filter_map(|rule| {
            let ruling = &report.rulings[Slot::of_position(rule).index()];
            let (key, units) = (take_key(&ruling.key), take(&ruling.units) as u32);
            let verdict = Verdict::ALL[take(&ruling.verdict) as usize];
            (units > 0).then_some(Ruling { rule, key, units, verdict })
        });
        let rulings = rulings.collect();
        let list = take(&report.list).checked_sub(1).map(|list| List::ALL[list as usize]);
        let source = take_key(&report.source);
        let source = (source.rule.0 != 0).then(|| source.address.to_ip(source.family));
        Ok(Judgement { outcome, source, list, rulings })
    }

    /// Judges an Ethernet frame that arrives when the clock reads `time`.
    pub fn judge(&self, frame: &[u8], time: Duration) -> Result<Outcome> {
        self.rewrite(&mut frame.to_vec(), time)
    }

    /// As [`Simulator::judge`]. If it is rejected, the frame becomes the reply.
    pub fn rewrite(&self, frame: &mut Vec<u8>, time: Duration) -> Result<Outcome> {
        let now = Moment::from_nanos(time.as_nanos() as u64);
        self.simulation.now.store(now.0, Relaxed);
        self.resizer.lock().resize()?;
        self.sweeper.lock().sweep()?;
        let (main, http) = self.programs()?;
        let first = self.run(&main, self.mode == Mode::Tc, frame, now)?;
        match (first, &http) {
            (Outcome::Passed, Some(requests)) => self.run(requests, true, frame, now),
            // The clock stays, since other packets come before this one is released.
            (Outcome::Delayed(wait), Some(requests)) => {
                Ok(match self.run(requests, true, frame, now)? {
                    Outcome::Passed => first,
                    Outcome::Delayed(more) => Outcome::Delayed(wait.max(more)),
                    refused => refused,
                })
            }
            _ => Ok(first),
        }
    }

    fn run(
        &self,
        program: &Program,
        is_tc: bool,
        frame: &mut Vec<u8>,
        now: Moment,
    ) -> Result<Outcome> {
        let action = sys::test_run(program.as_fd(), frame)
            .context("the kernel would not run the program on a packet")?;
        let due = Moment(self.simulation.due.swap(0, Relaxed));
        Ok(match (is_tc, action) {
            _ if due.0 != 0 => Outcome::Delayed((due - now).into()),
            (false, XDP_PASS) | (true, TC_NEXT) => Outcome::Passed,
            (false, XDP_DROP) | (true, TC_DROP) => Outcome::Dropped,
            (false, XDP_TX) | (true, TC_REDIRECT) => Outcome::Rejected,
            _ => bail!("the kernel program returned {action}"),
        })
    }
}
