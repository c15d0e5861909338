//! `cargo xtask soak`: two pinned nodes and a Redis, under a steady [`load`] and random [`upsets`].

mod load;
mod upsets;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use limiter_testbed::{Agent, Fleet};

use self::load::{ABUSER, LEAKY, LOCAL, Load, POLITE, RATE, SHARED, Totals};
use self::upsets::Upsets;

const NODES: usize = 2;
const MOST_GROWTH_BYTES: u64 = 4 << 20;
/// Two streams start and end a moment apart, which can be worth this many tokens on a busy machine.
const MOST_SKEW: u64 = 5;

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=60))]
    minutes: u64,
    /// Chooses the upsets
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Clone, Copy, Debug)]
struct Usage {
    resident_bytes: u64,
    kernel_bytes: u64,
    descriptors: usize,
}

impl Usage {
    fn of(agent: &Agent) -> Result<Self> {
        let (resident_bytes, kernel_bytes) = (agent.resident_bytes()?, agent.kernel_bytes()?);
        Ok(Self { resident_bytes, kernel_bytes, descriptors: agent.descriptors()? })
    }

    /// The least of each, since any one sample may catch work in hand.
    fn least(samples: &[Self]) -> Self {
        let lesser = |a: Self, b: Self| Self {
            resident_bytes: a.resident_bytes.min(b.resident_bytes),
            kernel_bytes: a.kernel_bytes.min(b.kernel_bytes),
            descriptors: a.descriptors.min(b.descriptors),
        };
        samples.iter().copied().reduce(lesser).expect("there are samples")
    }
}

pub fn run(binary: &Path, options: &Options) -> Result<()> {
    let fleet = Fleet::new(binary, NODES as u8)?;
    let loads = [Load::new(&fleet, 0)?, Load::new(&fleet, 1)?];
    let mut upsets = Upsets::new(&fleet, &loads, options.seed)?;
    let (started, is_over, mut usage) = (Instant::now(), AtomicBool::new(false), Vec::new());
    let totals = thread::scope(|scope| {
        let sending = loads.each_ref().map(|load| scope.spawn(|| load.send_until(&is_over)));
        let mut upset = || -> Result<()> {
            while started.elapsed().as_secs() < 60 * options.minutes
                && !sending.iter().any(|it| it.is_finished())
            {
                sleep(Duration::from_secs(1));
                upsets.next()?;
                usage.push(Usage::of(&upsets.agents[0])?);
            }
            upsets.calm()
        };
        let outcome = upset();
        is_over.store(true, Relaxed);
        let totals = sending.map(|sending| sending.join().expect("sending does not panic"));
        outcome.and(totals.into_iter().collect::<Result<Vec<_>>>())
    })?;
    println!("Upsets: {:?}", upsets.counts);
    check_bounds(&totals, started.elapsed())?;
    check_delays(&totals, upsets.excused_losses)?;
    check_counters(&upsets.agents[0], &totals[0], upsets.excused_losses[0])?;

    let fifth = usage.len() / 5;
    let (early, late) = (Usage::least(&usage[fifth..2 * fifth]), Usage::least(&usage[4 * fifth..]));
    println!("The node that was never killed, early: {early:?}\nand late: {late:?}");
    ensure!(late.descriptors <= early.descriptors, "descriptors leak");
    ensure!(late.resident_bytes <= early.resident_bytes + MOST_GROWTH_BYTES, "memory grows");
    ensure!(late.kernel_bytes <= early.kernel_bytes + MOST_GROWTH_BYTES, "kernel memory grows");
    println!("The bounds held, the counters add up, and memory and descriptors are flat.");
    Ok(())
}

/// Each load has also checked the bound over every interval, as it ran.
fn check_bounds(totals: &[Totals], elapsed: Duration) -> Result<()> {
    for (node, totals) in totals.iter().enumerate() {
        println!("Node {node}: {totals:?}");
        let [sent, arrived] = totals[&(LOCAL, POLITE)];
        ensure!(
            arrived == sent,
            "the polite client lost {} packets on node {node}",
            sent - arrived
        );
    }
    let rate = |port| {
        totals.iter().map(|totals| totals[&(port, ABUSER)][1]).sum::<u64>() as f64
            / elapsed.as_secs_f64()
    };
    println!(
        "At {RATE} a second, the abuser got {:.0} from two local rules, and {:.0} from the shared one, outages included.",
        rate(LOCAL),
        rate(SHARED)
    );
    ensure!(rate(LOCAL) > 0.9 * (NODES as f64 * RATE), "the local rule gave too little");
    ensure!((0.9 * RATE..0.85 * rate(LOCAL)).contains(&rate(SHARED)), "the limit was not shared");
    Ok(())
}

/// A killed agent's counters go with it, so the local rule tells what the leaky one admitted.
fn check_delays(totals: &[Totals], excused_losses: [u64; NODES]) -> Result<()> {
    for (node, (totals, excused)) in totals.iter().zip(excused_losses).enumerate() {
        let [admitted, arrived] = [LOCAL, LEAKY].map(|port| totals[&(port, ABUSER)][1]);
        println!(
            "Node {node}: the leaky rule delivered {arrived} of {admitted}, and the upsets can have cost it {excused}."
        );
        ensure!(arrived + excused + MOST_SKEW >= admitted, "node {node} lost delayed packets");
        ensure!(arrived <= admitted + MOST_SKEW, "the leaky rule gave too much on node {node}");
    }
    Ok(())
}

fn check_counters(agent: &Agent, totals: &Totals, excused_losses: u64) -> Result<()> {
    for (rule, port) in [("local", LOCAL), ("shared", SHARED), ("leaky", LEAKY)] {
        let of_port = || totals.iter().filter(|((to, _), _)| *to == port).map(|(_, counts)| counts);
        let [sent, arrived] =
            [0, 1].map(|index| of_port().map(|counts| counts[index]).sum::<u64>());
        let admitted = agent.packets(rule, "passed")? + agent.packets(rule, "delayed")?;
        let dropped = agent.packets(rule, "dropped")?;
        let excused = if port == LEAKY { excused_losses } else { 0 };
        let arrivals_fit = (arrived..=arrived + excused).contains(&admitted);
        ensure!(
            admitted + dropped == sent && arrivals_fit,
            "rule {rule} admitted {admitted} and dropped {dropped}, but {sent} were sent and {arrived} arrived"
        );
    }
    Ok(())
}
