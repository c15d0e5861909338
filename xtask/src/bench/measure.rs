//! Timing one row.
//!
//! A machine's speed drifts by more than the costs being measured. So in each round every limiter
//! and its baseline get the same frames one after the other, and only their difference is kept.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::batch::{self, BATCH, TURN};
use super::footprint::Footprint;
use super::rig::Rig;
use super::rows::{Fate, Row, Sources, Variant};
use super::subject::{Hashlimit, Limiter, Nftables, Subject, Tally};
use super::traffic;

/// A rate of 1000/s rightly admits about one timed packet in a thousand.
const LEAST_SHARE: f64 = 0.99;

/// hashlimit holds a few more than this, and no more.
const MOST_SOURCES: u64 = 8_000_000;

/// Nanoseconds for each packet: medians over the rounds.
pub struct Cost {
    pub subject: &'static str,
    /// Above the baseline.
    pub added: f64,
    /// Receiving a packet when the hook does no work.
    pub baseline: f64,
    /// The share of the timed packets that met the row's fate, by the subject's own counters.
    pub share: f64,
}

pub struct Measured {
    pub row: Row,
    pub limiter: Cost,
    pub rivals: Vec<Cost>,
    pub footprint: Option<Footprint>,
}

/// Where a veth's memory happens to lie moves its cost by up to 10 ns, for as long as it lasts. So the
/// cheapest cases are set up several times, and the middle result is kept.
pub fn row(binary: &Path, row: Row, rounds: u32, with_rivals: bool) -> Result<Measured> {
    let setups = if matches!(row.sources, Sources::Known(1)) { 7 } else { 1 };
    let measure = |_| set_up_and_measure(binary, row, rounds, with_rivals);
    let mut results = (0..setups).map(measure).collect::<Result<Vec<_>>>()?;
    results.sort_by(|a, b| a.limiter.added.total_cmp(&b.limiter.added));
    Ok(results.swap_remove(setups / 2))
}

fn set_up_and_measure(binary: &Path, row: Row, rounds: u32, with_rivals: bool) -> Result<Measured> {
    // One more round's worth leaves room for the sources that the checks use.
    let sources = traffic::source_count(&row, rounds.saturating_add(1));
    ensure!(sources <= MOST_SOURCES, "{rounds} rounds need more than {MOST_SOURCES} sources");
    let mut limiter = Limiter::new(binary, &row)?;
    let mut rivals: Vec<Box<dyn Subject>> = Vec::new();
    if with_rivals {
        rivals.push(Box::new(Nftables::new(&row, sources)?));
        rivals.push(Box::new(Hashlimit::new(&row, sources)?));
    }
    let mut subjects: Vec<&dyn Subject> = vec![&limiter];
    subjects.extend(rivals.iter().map(Box::as_ref));

    introduce_sources(&subjects, &row)?;
    limiter.ensure_table_as_meant(&row)?;
    let mut costs = compare(&subjects, &row, rounds)?;
    if row.variant == Variant::FullTable {
        for subject in subjects {
            ensure_still_limits(subject, &row, rounds).context(subject.name())?;
        }
    }
    limiter.ensure_side_process_lasted()?;
    let footprint = row.footprint.then(|| Footprint::of(&limiter.agent)).transpose()?;
    Ok(Measured { row, limiter: costs.remove(0), rivals: costs, footprint })
}

/// Brings the subjects to the state that a lasting flood would leave them in.
pub fn introduce_sources(subjects: &[&dyn Subject], row: &Row) -> Result<()> {
    let mut sources: Vec<_> = traffic::earlier_sources(row).collect();
    if let Variant::SecondCpu { source } = row.variant {
        sources.push(source);
    }
    let send_all = |subjects: &[&dyn Subject]| -> Result<()> {
        for sources in sources.chunks(TURN) {
            let frames = traffic::frames(row, subjects[0].rig().link(), sources.iter().copied());
            for subject in subjects {
                batch::deliver(&subject.rig().queues[0], &frames)?;
            }
        }
        Ok(())
    };
    send_all(subjects)?;
    // The limiter, which is first, also caches refusals, and loses the first ones as its cache grows.
    let passes = if matches!(row.sources, Sources::Known(_)) { 2 } else { 1 };
    (0..passes).try_for_each(|_| send_all(&subjects[..1]))
}

fn compare(subjects: &[&dyn Subject], row: &Row, rounds: u32) -> Result<Vec<Cost>> {
    let before = subjects.iter().map(|subject| subject.tally()).collect::<Result<Vec<_>>>()?;
    let rigs: Vec<_> = subjects.iter().flat_map(|each| [each.rig(), each.baseline()]).collect();
    let times = take_turns(&rigs, row, rounds)?;

    let sent = (TURN * rigs[0].queues.len()) as u64 * u64::from(rounds);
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

/// For each rig, the nanoseconds that a frame took in each round.
fn take_turns(rigs: &[&Rig], row: &Row, rounds: u32) -> Result<Vec<Vec<f64>>> {
    let mut times = vec![Vec::new(); rigs.len()];
    for round in 0..rounds {
        let frames = traffic::turn(row, rigs[0].link(), round);
        // Alternating the direction cancels any advantage in going first.
        let mut order: Vec<_> = rigs.iter().zip(&mut times).collect();
        if round % 2 == 1 {
            order.reverse();
        }
        for (rig, times) in order {
            times.push(batch::time_turn(&rig.queues, &frames)?);
        }
    }
    Ok(times)
}

/// Fails unless the subject did the work that it was timed for.
pub fn checked_share(fate: Fate, before: Tally, after: Tally, sent: u64) -> Result<f64> {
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

/// A limiter that failed to note its new sources would have admitted them too, and for less.
fn ensure_still_limits(subject: &dyn Subject, row: &Row, rounds: u32) -> Result<()> {
    let stranger = traffic::sources_in(row, rounds).next().context("an empty round")?;
    let before = subject.tally()?;
    let frames = traffic::frames(row, subject.rig().link(), [stranger; BATCH]);
    batch::deliver(&subject.rig().queues[0], &frames)?;
    let admitted = BATCH as u64 - (subject.tally()?.refused - before.refused);
    let burst = u64::from(row.limit.burst);
    ensure!(admitted == burst, "a new source got {admitted} packets, at a burst of {burst}");
    Ok(())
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
