//! The kernel's side, as the agent sees it. No other module touches aya or the `bpf` call.
//!
//! Each policy is a [`Generation`]: its own programs and read-only maps, sharing the [`Tables`] of
//! buckets. A reload builds the next one completely, and then swaps it into the links.

mod account;
mod attach;
mod bans;
mod buckets;
mod cache;
mod delay_line;
mod encode;
mod filter;
mod generation;
mod handover;
mod inspect;
mod keys;
mod ledger;
mod link;
mod object;
mod pin;
mod ranges;
mod requests;
mod ring;
mod roster;
mod signals;
mod simulator;
mod stats;
mod sweeper;
mod sys;
mod tables;

use std::{
    path::Path,
    sync::{Arc, Mutex, MutexGuard, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use limiter_common::{
    command::{Command, Operation, Target},
    counters::Failure,
    state::REPLY_BUDGET,
    time::{Moment, Span},
};
use nix::time::{ClockId, clock_gettime};
use rustix::thread::{MembarrierCommand, membarrier};

pub use self::{
    account::{Account, BucketName, Digest},
    delay_line::DelayLine,
    inspect::{Refused, Standing},
    keys::key_label,
    ledger::Ledger,
    link::Link,
    pin::detach,
    ring::Ring,
    simulator::{Judgement, Outcome, Ruling, Simulator},
    stats::{RuleStats, Stats, failure_name, list_name, verdict_name},
    sweeper::SWEEP_EVERY,
};
use self::{
    generation::Generation,
    inspect::Refusals,
    pin::{Legacy, Pin},
    roster::Roster,
    sweeper::{Losses, Sweeper},
    tables::Tables,
};
use crate::policy::Policy;

/// Passes the kernel program's log lines on when it is flushed.
pub type Diagnostics = aya_log::EbpfLogger<&'static dyn log::Log>;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub max_keys: u32,
    /// The refusal cache changes no verdict, which tests check by turning it off.
    pub cache: bool,
    /// Whether the programs log samples of what they refuse.
    pub diagnostics: bool,
    pub simulated: bool,
    /// Whether rules may share their buckets with a fleet.
    pub fleet: bool,
}

impl Options {
    pub fn new(max_keys: u32) -> Self {
        let diagnostics = log::log_enabled!(target: "limiter_ebpf", log::Level::Debug);
        Self { max_keys, cache: true, diagnostics, simulated: false, fleet: false }
    }
}

/// Locked only briefly, so that a slow reload holds up no scrape.
struct Live {
    generation: Arc<Generation>,
    /// The one before, while packets may still be in it.
    draining: Option<Arc<Generation>>,
    /// What earlier generations counted.
    retired: Stats,
    refusals: Refusals,
    losses: Losses,
    links: Vec<Arc<Link>>,
}

pub struct Datapath {
    pub options: Options,
    tables: Tables,
    /// And when it may run next.
    sweeper: Mutex<(Sweeper, Moment)>,
    live: Mutex<Live>,
    /// Held through a reload or an attach, so that no link is left with an old program.
    changing: Mutex<()>,
    accounts: Mutex<ledger::Accounts>,
    pin: Option<Pin>,
    /// Until [`Datapath::start`] takes it over.
    legacy: Mutex<Option<Legacy>>,
}

impl Datapath {
    pub fn load(
        policy: Arc<Policy>,
        options: Options,
        pin: Option<&Path>,
    ) -> Result<(Self, Diagnostics)> {
        crate::privileges::check()?;
        if !options.simulated {
            check_preemption()?;
        }
        let pin = pin.map(Pin::lock).transpose()?;
        let legacy = pin
            .as_ref()
            .map_or(Ok(None), |pin| pin.legacy().with_context(|| attach::cannot_adopt(pin)))?;
        let (tables, diagnostics) = Tables::create(&options, legacy.as_ref())?;
        if policy.holds() && !options.simulated {
            open_delay_line(&tables)?;
        }
        refill_replies(&tables)?;
        let earlier = legacy.as_ref().map(|legacy| legacy.roster.clone()).unwrap_or_default();
        let roster = earlier.next(&policy);
        handover::clear_new_budgets(&tables.buckets, &earlier, &roster)?;
        let generation = Arc::new(Generation::load(policy, roster, &tables)?);
        let live = Live {
            generation,
            draining: None,
            retired: Stats::default(),
            refusals: Refusals::default(),
            losses: Losses::default(),
            links: Vec::new(),
        };
        Ok((
            Self {
                options,
                tables,
                sweeper: Default::default(),
                live: live.into(),
                changing: ().into(),
                accounts: Default::default(),
                pin,
                legacy: legacy.into(),
            },
            diagnostics,
        ))
    }

    fn live(&self) -> MutexGuard<'_, Live> {
        self.live.lock().unwrap()
    }

    fn generation(&self) -> Arc<Generation> {
        self.live().generation.clone()
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.generation().policy.clone()
    }

    /// How many instructions the verifier goes through for each program under this policy.
    pub fn verifier_costs(&self) -> Result<Vec<(String, u32)>> {
        self.generation().verifier_costs()
    }

    pub fn links(&self) -> Vec<Arc<Link>> {
        self.live().links.clone()
    }

    /// Due before a reload to a policy that holds packets.
    pub fn delay_line(&self) -> Result<Arc<DelayLine>> {
        let _changing = self.changing.lock().unwrap();
        open_delay_line(&self.tables)
    }

    /// If this fails, the old policy is still in force on every interface.
    pub fn reload(&self, policy: Arc<Policy>) -> Result<()> {
        let _changing = self.changing.lock().unwrap();
        let old = self.generation();
        let roster = old.roster.next(&policy);
        handover::clear_new_budgets(&self.tables.buckets, &old.roster, &roster)?;
        let new = Arc::new(Generation::load(policy, roster, &self.tables)?);
        let keep_roster = |roster| self.pin.iter().try_for_each(|pin| pin.keep_roster(roster));
        keep_roster(&new.roster)?;
        self.close_accounts_missing_from(&new);
        let keep_links = || {
            self.pin.iter().try_for_each(|pin| {
                self.links().iter().try_for_each(|link| pin.keep_requests(link))
            })
        };
        let switched = link::switch_all(&self.links(), &old, &new);
        if let Err(error) = keep_links() {
            log::error!("rules that count requests will end with the agent: {error:#}");
        }
        if let Err(error) = switched {
            self.open_accounts();
            return keep_roster(&old.roster).and(Err(error));
        }
        {
            let mut live = self.live();
            (live.generation, live.draining) = (new.clone(), Some(old.clone()));
        }
        if let Err(error) = self.retire(&old, &new) {
            log::error!("the new rules are in force, but old buckets may be too strict: {error:#}");
        }
        self.open_accounts();
        Ok(())
    }

    fn retire(&self, old: &Generation, new: &Generation) -> Result<()> {
        self.wait_for_programs();
        {
            let mut live = self.live();
            live.retired = new.stats()?.zeroed().plus(&old.stats()?).plus(&live.retired);
            live.draining = None;
            live.refusals = std::mem::take(&mut live.refusals).plus(old, new)?;
        }
        if old.policy.replies != new.policy.replies {
            refill_replies(&self.tables)?;
        }
        if handover::is_needed(&old.roster, &new.roster) {
            self.hand_over(&old.roster, &new.roster)?;
        }
        Ok(())
    }

    fn hand_over(&self, old: &Roster, new: &Roster) -> Result<()> {
        handover::run(&self.tables.buckets, old, new, || self.now())?;
        self.tables.signals.invalidate_cache();
        Ok(())
    }

    /// Makes room in the table of buckets if it needs any. Due every [`SWEEP_EVERY`].
    pub fn sweep(&self) -> Result<()> {
        let (Tables { buckets, filter, signals, .. }, now) = (&self.tables, self.now());
        let (sweeper, due) = &mut *self.sweeper.lock().unwrap();
        if now < *due {
            return Ok(());
        }
        let started = Instant::now();
        if sweeper::is_needed(buckets) {
            sweeper.sweep(buckets, &self.generation().roster, &self.stats()?.totals, now)?;
            self.live().losses = sweeper.losses;
        }
        if filter.is_stale(signals) {
            filter.rebuild(buckets, signals, || self.wait_for_programs())?;
        }
        // A flood must not get the agent to spend more than a tenth of a CPU here.
        let rest = Span::saturating_from(10 * started.elapsed());
        *due = now + if self.options.simulated { SWEEP_EVERY } else { rest };
        Ok(())
    }

    pub fn stats(&self) -> Result<Stats> {
        let live = self.live();
        let mut stats = live.generation.stats()?.plus(&live.retired);
        if let Some(draining) = &live.draining {
            stats = stats.plus(&draining.stats()?);
        }
        stats.keys = self.tables.buckets.len();
        stats.refused_overflow = live.losses.overflowed;
        stats.totals.failures[Failure::TableFull as usize] += live.losses.evicted;
        Ok(stats)
    }

    fn wait_for_programs(&self) {
        if !self.options.simulated {
            wait_for_running_programs();
        }
    }

    /// The clock that the kernel program reads.
    fn now(&self) -> Moment {
        if self.options.simulated {
            return Moment(self.tables.simulation.now.load(Relaxed));
        }
        now()
    }
}

/// The kernel's monotonic clock.
pub fn now() -> Moment {
    let uptime = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has this clock");
    Moment::from_nanos(Duration::from(uptime).as_nanos() as u64)
}

fn open_delay_line(tables: &Tables) -> Result<Arc<DelayLine>> {
    if let Some(line) = tables.delay_line.get() {
        return Ok(line.clone());
    }
    let line = Arc::new(DelayLine::create()?);
    Ok(tables.delay_line.get_or_init(|| line).clone())
}

/// Debt from a slower `reply_rate` would otherwise silence a faster one.
fn refill_replies(tables: &Tables) -> Result<()> {
    tables.buckets.run(&mut [Command::new(Operation::REFILL, Target::budget(REPLY_BUDGET))])
}

/// Waits out an RCU grace period, which no run of a network program outlasts.
pub fn wait_for_running_programs() {
    // Kernels with tickless CPUs refuse the call.
    if membarrier(MembarrierCommand::Global).is_err() {
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Each CPU has one context, which is safe only while nothing interrupts a program with another run.
pub fn check_preemption() -> Result<()> {
    // The same text as `uname -v`. Where /proc is hidden, that call is all there is.
    let version = std::fs::read_to_string("/proc/sys/kernel/version")
        .unwrap_or_else(|_| rustix::system::uname().version().to_string_lossy().into_owned());
    ensure!(
        !version.contains("PREEMPT_RT"),
        "this kernel is built with PREEMPT_RT, where one packet can interrupt the judging of another \
         and get its verdict; use a kernel without it"
    );
    Ok(())
}
