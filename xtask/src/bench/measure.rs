//! Timing one row.
//!
//! A machine's speed drifts by more than the costs being measured. So in each round every limiter
//! and its baseline get the same frames one after the other, and only their difference is kept.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::batch::{self, BATCH, TURN};
use super::footprint::Footprint;
use super::rows::{Fate, Row, Sources, Variant};
use super::subject::{Hashlimit, Limiter, Nftables, Subject, Tally};
use super::{order, traffic};

/// A rate of 1000/s rightly admits about one timed packet in a thousand.
const LEAST_SHARE: f64 = 0.99;

/// hashlimit holds a few more than this, and no more.
const MOST_SOURCES: u64 = 8_000_000;

/// Nanoseconds for each packet: medians over the rounds.
pub struct Cost {
    pub subject: &'static str,
    /// Above the baseline.
    pub added: f64,
    /// Of receiving a packet, with nothing subtracted.
    pub whole: f64,
    /// Receiving a packet when the hook does no work.
    pub baseline: f64,
}

pub struct Measured {
    pub row: Row,
    /// One for each build.
    pub limiters: Vec<Cost>,
    pub rivals: Vec<Cost>,
    /// One for each build, if the row asks for them.
    pub footprints: Vec<Footprint>,
}

/// Where a veth's memory happens to lie moves its cost by up to 10 ns, for as long as it lasts. So the
/// cheapest cases are set up seven times, and each subject's own median is kept. Two builds get an
/// even number of set-ups, and take turns to be started first.
pub fn row(builds: &[&Path], row: Row, rounds: u32, with_rivals: bool) -> Result<Measured> {
    let least: usize = if matches!(row.sources, Sources::Known(1)) { 7 } else { 1 };
    let mut setups = Vec::new();
    for number in 0..least.next_multiple_of(builds.len()) {
        let mut starting_order = builds.to_vec();
        let is_swapped = number % 2 == 1;
        if is_swapped {
            starting_order.reverse();
        }
        let mut setup = set_up_and_measure(&starting_order, row, rounds, with_rivals)?;
        if is_swapped {
            setup.limiters.reverse();
            setup.footprints.reverse();
        }
        setups.push(setup);
    }
    Ok(Measured {
        row,
        limiters: medians(&setups, |setup| &setup.limiters),
        rivals: medians(&setups, |setup| &setup.rivals),
        footprints: setups.swap_remove(0).footprints,
    })
}

/// Each subject's median cost over the set-ups.
fn medians(setups: &[Measured], costs: fn(&Measured) -> &[Cost]) -> Vec<Cost> {
    let of_subject = |(index, first): (usize, &Cost)| {
        let samples = setups.iter().map(|setup| &costs(setup)[index]);
        Cost {
            subject: first.subject,
            added: median(samples.clone().map(|cost| cost.added)),
            whole: median(samples.clone().map(|cost| cost.whole)),
            baseline: median(samples.map(|cost| cost.baseline)),
        }
    };
    costs(&setups[0]).iter().enumerate().map(of_subject).collect()
}

fn set_up_and_measure(
    builds: &[&Path],
    row: Row,
    rounds: u32,
    with_rivals: bool,
) -> Result<Measured> {
    // One more round's worth leaves room for the sources that the checks use.
    let sources = traffic::source_count(&row, rounds.saturating_add(1));
    ensure!(sources <= MOST_SOURCES, "{rounds} rounds need more than {MOST_SOURCES} sources");
    let start = |binary: &&Path| Limiter::new(binary, &row).context(binary.display().to_string());
    let mut limiters = builds.iter().map(start).collect::<Result<Vec<_>>>()?;
    let mut rivals: Vec<Box<dyn Subject>> = Vec::new();
    if with_rivals {
        rivals.push(Box::new(Nftables::new(&row, sources)?));
        rivals.push(Box::new(Hashlimit::new(&row, sources)?));
    }
    let mut subjects: Vec<_> = limiters.iter().map(|limiter| limiter as &dyn Subject).collect();
    subjects.extend(rivals.iter().map(Box::as_ref));

    introduce_sources(&subjects, builds.len(), &row)?;
    limiters.iter().try_for_each(|limiter| limiter.ensure_table_as_meant(&row))?;
    let mut costs = compare(&subjects, builds.len(), &row, rounds)?;
    if row.variant == Variant::FullTable {
        for subject in subjects {
            ensure_still_limits(subject, &row, rounds).context(subject.name())?;
        }
    }
    limiters.iter_mut().try_for_each(Limiter::ensure_side_process_lasted)?;
    let reported = limiters.iter().filter(|_| row.footprint);
    let footprints =
        reported.map(|limiter| Footprint::of(&limiter.agent)).collect::<Result<_>>()?;
    let rivals = costs.split_off(builds.len());
    Ok(Measured { row, limiters: costs, rivals, footprints })
}

/// Brings the subjects to the state that a lasting flood would leave them in. The first `builds` of
/// them are builds of the agent.
pub fn introduce_sources(subjects: &[&dyn Subject], builds: usize, row: &Row) -> Result<()> {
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
    // The agent also caches refusals, and loses the first ones as its cache grows.
    let passes = if matches!(row.sources, Sources::Known(_)) { 2 } else { 1 };
    (0..passes).try_for_each(|_| send_all(&subjects[..builds]))
}

fn compare(subjects: &[&dyn Subject], builds: usize, row: &Row, rounds: u32) -> Result<Vec<Cost>> {
    let before = subjects.iter().map(|subject| subject.tally()).collect::<Result<Vec<_>>>()?;
    let mut times = take_turns(subjects, builds, row, rounds)?;
    share_baselines(&mut times[..builds]);

    let sent = (TURN * subjects[0].rig().queues.len()) as u64 * u64::from(rounds);
    let cost = |((subject, before), times): ((&&dyn Subject, Tally), Times)| {
        checked_share(row.fate, before, subject.tally()?, sent).context(subject.name())?;
        Ok(Cost {
            subject: subject.name(),
            added: median_difference(&times.limited, &times.baseline),
            whole: median(times.limited),
            baseline: median(times.baseline),
        })
    };
    subjects.iter().zip(before).zip(times).map(cost).collect()
}

/// The nanoseconds that a frame took in each round, in a subject's two rigs.
#[derive(Clone, Default)]
struct Times {
    limited: Vec<f64>,
    baseline: Vec<f64>,
}

fn take_turns(
    subjects: &[&dyn Subject],
    builds: usize,
    row: &Row,
    rounds: u32,
) -> Result<Vec<Times>> {
    let mut times = vec![Times::default(); subjects.len()];
    for round in 0..rounds {
        let frames = traffic::turn(row, subjects[0].rig().link(), round);
        for index in order::back_and_forth(subjects.len(), builds, round) {
            let (subject, Times { limited, baseline }) = (subjects[index], &mut times[index]);
            let mut turns = [(subject.rig(), limited), (subject.baseline(), baseline)];
            if round % 2 == 1 {
                turns.reverse();
            }
            for (rig, times) in turns {
                times.push(batch::time_turn(&rig.queues, &frames)?);
            }
        }
    }
    Ok(times)
}

/// The builds' baselines all run the same program. Giving each build their mean keeps the baselines'
/// noise out of the difference between the builds.
fn share_baselines(builds: &mut [Times]) {
    for round in 0..builds[0].baseline.len() {
        let sum: f64 = builds.iter().map(|times| times.baseline[round]).sum();
        let mean = sum / builds.len() as f64;
        builds.iter_mut().for_each(|times| times.baseline[round] = mean);
    }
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

/// What a subject adds to its baseline, given the times of both in each round.
pub fn median_difference(with: &[f64], without: &[f64]) -> f64 {
    median(with.iter().zip(without).map(|(with, without)| with - without))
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
    fn each_build_keeps_its_own_median_of_the_setups() {
        let cost = |added| Cost { subject: "limiter", added, whole: added, baseline: 0.0 };
        let setups = [[1.0, 20.0], [2.0, 90.0], [9.0, 10.0]].map(|added| Measured {
            row: crate::bench::rows::REFUSED,
            limiters: added.map(cost).into(),
            rivals: Vec::new(),
            footprints: Vec::new(),
        });
        let kept = medians(&setups, |setup| &setup.limiters);
        assert_eq!([kept[0].added, kept[1].added], [2.0, 20.0]);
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
