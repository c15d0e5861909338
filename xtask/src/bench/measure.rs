//! Timing one row.
//!
//! A machine's speed drifts by more than the costs being measured. So in each round every limiter
//! and its baseline get the same batch one after the other, and only their difference is kept.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use limiter_testbed::cpus;

use super::footprint::Footprint;
use super::netfilter::{Hashlimit, Nftables};
use super::rows::{Fate, Row};
use super::subject::{Limiter, Rig, Subject, Tally};
use super::traffic;

pub const BATCH: usize = 30_000;

/// A round goes out in turns of this many packets, since speed drifts within a whole batch too.
const SLICE: usize = 1000;

/// A rate of 1000/s rightly admits about one timed packet in a thousand.
const LEAST_SHARE: f64 = 0.99;

/// Nanoseconds for each packet: medians over the rounds.
pub struct Cost {
    pub subject: &'static str,
    /// Above the baseline.
    pub added: f64,
    /// Sending and receiving a packet when the hook does no work.
    pub baseline: f64,
    /// The share of the timed packets that met the row's fate, by the subject's own counters.
    pub share: f64,
}

pub struct Measured {
    pub row: &'static Row,
    pub limiter: Cost,
    pub rivals: Vec<Cost>,
    /// Nanoseconds for the program under `BPF_PROG_TEST_RUN`, above an empty program.
    pub alone: f64,
    pub footprint: Option<Footprint>,
}

pub fn row(binary: &Path, row: &'static Row, rounds: u32) -> Result<Measured> {
    let mut limiter = Limiter::new(binary, row)?;
    let nftables = Nftables::new(row)?;
    let hashlimit = (row.fate == Fate::Refused).then(|| Hashlimit::new(row)).transpose()?;
    let mut subjects: Vec<&dyn Subject> = vec![&limiter, &nftables];
    subjects.extend(hashlimit.as_ref().map(|subject| subject as &dyn Subject));
    let frames = traffic::frames(row, &limiter.rig().pair.link, 0..row.sources);
    let second_frames = traffic::frames(row, &limiter.rig().pair.link, row.second_cpu);

    // The first CPU usually takes the most interrupts.
    let [second_cpu, .., cpu] = cpus::available()?[..] else { bail!("this needs two CPUs") };
    let second = second_frames.first().map(|frame| Second { frame, cpu: second_cpu });
    let (mut costs, alone) = limiter.rig().pair.client.run(|| {
        cpus::pin(cpu)?;
        let costs = compare(&subjects, &frames, row, rounds, cpu, second)?;
        Ok((costs, program_alone(&limiter, &frames, rounds)?))
    })?;
    limiter.ensure_side_process_lasted()?;
    let footprint = row.footprint.then(|| Footprint::of(&limiter.agent)).transpose()?;
    Ok(Measured { row, limiter: costs.remove(0), rivals: costs, alone, footprint })
}

fn compare(
    subjects: &[&dyn Subject],
    frames: &[Vec<u8>],
    row: &Row,
    rounds: u32,
    cpu: usize,
    second: Option<Second>,
) -> Result<Vec<Cost>> {
    // A source's first packet makes its bucket, and its second is the first refusal.
    for subject in subjects.iter().filter(|_| !row.all_new) {
        subject.rig().sender.send(frames)?;
        subject.rig().sender.send(frames)?;
    }
    let before = subjects.iter().map(|subject| subject.tally()).collect::<Result<Vec<_>>>()?;

    let rigs: Vec<_> = subjects.iter().flat_map(|each| [each.rig(), each.baseline()]).collect();
    let mut times = vec![Vec::new(); rigs.len()];
    for batch in batches(frames, rounds) {
        for (turn, slice) in batch.chunks(SLICE).enumerate() {
            // Alternating the direction cancels any advantage in going first.
            let mut order: Vec<_> = rigs.iter().zip(&mut times).collect();
            if turn % 2 == 1 {
                order.reverse();
            }
            for (rig, times) in order {
                let timed = || time_batch(rig, slice, cpu);
                times.push(second.map_or_else(timed, |second| second.sends_during(rig, timed))?);
            }
        }
    }

    let sent = BATCH as u64 * u64::from(rounds);
    let cost =
        |((subject, before), [limited, baseline]): ((&&dyn Subject, Tally), &[Vec<f64>; 2])| {
            Ok(Cost {
                subject: subject.name(),
                added: median(limited.iter().zip(baseline).map(|(with, without)| with - without)),
                baseline: median(baseline.iter().copied()),
                share: checked_share(row.fate, before, subject.tally()?, sent)
                    .context(subject.name())?,
            })
        };
    subjects.iter().zip(before).zip(times.as_chunks().0).map(cost).collect()
}

/// Another CPU, and what it sends.
#[derive(Clone, Copy)]
struct Second<'a> {
    frame: &'a [u8],
    cpu: usize,
}

impl Second<'_> {
    fn sends_during(self, rig: &Rig, timed: impl FnOnce() -> Result<f64>) -> Result<f64> {
        let sender = rig.second_sender.as_ref().context("no second link")?;
        let ((started, start), is_over) = (mpsc::channel(), &AtomicBool::new(false));
        thread::scope(|scope| {
            let sending = scope.spawn(move || -> Result<()> {
                cpus::pin(self.cpu)?;
                started.send(())?;
                (0..SLICE)
                    .take_while(|_| !is_over.load(Relaxed))
                    .try_for_each(|_| sender.repeat(self.frame, 50))
            });
            start.recv().ok();
            let time = timed();
            is_over.store(true, Relaxed);
            sending.join().expect("sending does not panic").and(time)
        })
    }
}

/// Each batch carries on through the sources where the last one stopped.
fn batches(frames: &[Vec<u8>], rounds: u32) -> impl Iterator<Item = Vec<Vec<u8>>> {
    let mut endless = frames.iter().cycle();
    (0..rounds).map(move |_| endless.by_ref().take(BATCH).cloned().collect())
}

/// Nanoseconds for each frame, from sending it to the end of its reception.
fn time_batch(rig: &Rig, batch: &[Vec<u8>], cpu: usize) -> Result<f64> {
    let softirqs_before = receive_softirqs(cpu)?;
    let started = Instant::now();
    rig.sender.send(batch)?;
    let elapsed = started.elapsed();
    // Received on the sender's CPU before the next is sent, each frame has a softirq to itself.
    // Work that was steered elsewhere or put off would show as fewer, and would go untimed.
    let softirqs = receive_softirqs(cpu)?.wrapping_sub(softirqs_before);
    ensure!(
        f64::from(softirqs) >= LEAST_SHARE * batch.len() as f64,
        "{} frames raised only {softirqs} receive softirqs on CPU {cpu}; is RPS on by default?",
        batch.len()
    );
    Ok(elapsed.as_nanos() as f64 / batch.len() as f64)
}

fn receive_softirqs(cpu: usize) -> Result<u32> {
    let table = fs::read_to_string("/proc/softirqs")?;
    let counts = table.lines().find_map(|line| line.trim_start().strip_prefix("NET_RX:"));
    let count = counts.and_then(|counts| counts.split_whitespace().nth(cpu));
    Ok(count.context("no NET_RX count in /proc/softirqs")?.parse()?)
}

/// Fails unless the subject did the work that it was timed for.
fn checked_share(fate: Fate, before: Tally, after: Tally, sent: u64) -> Result<f64> {
    let refused = after.refused - before.refused;
    let let_through = after.let_through - before.let_through;
    let as_meant = if fate == Fate::Refused { refused } else { let_through };
    let share = as_meant as f64 / sent as f64;
    ensure!(
        share >= LEAST_SHARE && refused + let_through >= sent,
        "{sent} packets should be {fate:?}, but it refused {refused} and let {let_through} through"
    );
    // The links' own multicast reports can add a packet or two.
    Ok(share.min(1.0))
}

fn program_alone(limiter: &Limiter, frames: &[Vec<u8>], rounds: u32) -> Result<f64> {
    let programs = [&limiter.program()?, &limiter.baseline_program];
    let mut differences = Vec::new();
    for batch in batches(frames, rounds) {
        // Repeating one frame would keep its bucket in the cache, so many sources get a run each.
        let (batch, repeat) = if frames.len() == 1 { (frames, BATCH as u32) } else { (&*batch, 1) };
        let [ours, empty] = programs.map(|program| -> Result<f64> {
            let runs = batch.iter().map(|frame| Ok(program.time(frame, repeat)?.as_nanos() as f64));
            Ok(runs.sum::<Result<f64>>()? / batch.len() as f64)
        });
        differences.push(ours? - empty?);
    }
    Ok(median(differences))
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_ignores_an_outlier() {
        assert_eq!(median([9000.0, 1.0, 3.0]), 3.0);
        assert_eq!(median([9000.0, 1.0, 3.0, 5.0]), 4.0);
    }

    #[test]
    fn a_subject_that_did_other_work_fails_the_run() {
        let start = Tally { refused: 7, let_through: 7 };
        let share = |fate, refused: u64, let_through: u64| {
            let end = Tally { refused: refused + 7, let_through: let_through + 7 };
            checked_share(fate, start, end, 1000).ok()
        };
        assert_eq!(share(Fate::Refused, 999, 1), Some(0.999));
        assert_eq!(share(Fate::Refused, 500, 500), None);
        assert_eq!(share(Fate::Refused, 995, 0), None, "five packets never reached it");
        assert_eq!(share(Fate::Admitted, 1000, 0), None);
    }
}
