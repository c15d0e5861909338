//! Finding a crowd in a capture: many sources that each stay under any limit that real clients could live with.

use super::fit::{self, Source};

const FEWEST_IN_A_CROWD: usize = 100;
/// A crowd multiplies the traffic by at least this, for at least this long.
const TIMES_THE_CALM: u64 = 4;
const SHORTEST_SECONDS: f64 = 2.0;
/// The capture is cut into slices of a second, or into this many if it is long.
const MOST_SLICES: f64 = 300.0;
/// Without a calm time to compare with, it takes this many sources that send nearly alike, at this many packets,
/// connections or requests a second in all.
const FEWEST_ALIKE: usize = 500;
const LEAST_A_SECOND: f64 = 100.0;
const HEADROOM: f64 = 2.0;

pub struct Crowd {
    pub sources: usize,
    /// Units a second from everyone, when the crowd is at its height.
    pub peak: f64,
    /// The most in a calm time. `None` if the capture has none.
    pub calm: Option<f64>,
    /// Units a second for the total cap.
    pub cap: u64,
}

/// `sources` are the ordinary ones, with the heaviest first. A limit by source deals with the outliers.
pub fn find(sources: &[&Source], seconds: f64) -> Option<Crowd> {
    let charges = || sources.iter().flat_map(|source| &source.charges);
    let start = charges().map(|charge| charge.second).fold(f64::MAX, f64::min);
    let width = (seconds / MOST_SLICES).max(1.0);
    let slice = |second: f64| ((second - start) / width) as usize;
    // The last slice is left out, since the capture ends in the middle of it.
    let mut totals = vec![0; (seconds / width) as usize];
    for charge in charges() {
        totals.get_mut(slice(charge.second)).into_iter().for_each(|total| *total += charge.units);
    }
    let mut sorted = Vec::from_iter(totals.iter().copied().filter(|&total| total > 0));
    sorted.sort_unstable();
    let (usual, peak) = (*sorted.get(sorted.len() / 10)?, *sorted.last()? as f64 / width);

    let is_busy =
        |slice: usize| totals.get(slice).is_none_or(|&total| total >= TIMES_THE_CALM * usual);
    let busy_slices = (0..totals.len()).filter(|&slice| is_busy(slice)).count();
    let (newcomers, others): (Vec<&Source>, Vec<&Source>) = sources
        .iter()
        .partition(|source| source.charges.iter().all(|it| is_busy(slice(it.second))));
    let calm = sorted
        .iter()
        .rfind(|&&total| total < TIMES_THE_CALM * usual)
        .map(|&it| it as f64 / width)?;
    if newcomers.len() >= FEWEST_IN_A_CROWD.max(others.len())
        && busy_slices as f64 * width >= SHORTEST_SECONDS
        && peak >= TIMES_THE_CALM as f64 * calm
    {
        return Some(Crowd {
            sources: newcomers.len(),
            peak,
            calm: Some(calm),
            cap: fit::round_up(HEADROOM * calm),
        });
    }
    alike(sources, seconds, peak)
}

/// A crowd that lasts for the whole capture. Real clients differ widely in how much they send, and bots do not.
fn alike(sources: &[&Source], seconds: f64, peak: f64) -> Option<Crowd> {
    let count = |source: &Source| source.charges.len();
    let median = count(sources.get(sources.len() / 2)?);
    let (alike, others): (Vec<&Source>, Vec<&Source>) =
        sources.iter().partition(|source| count(source).abs_diff(median) <= median.div_ceil(2));
    let is_crowd = median >= fit::FEWEST_TO_COMPARE
        && alike.len() >= FEWEST_ALIKE.max(sources.len() * 8 / 10)
        && (alike.len() * median) as f64 >= LEAST_A_SECOND * seconds;
    let of_others =
        others.iter().map(|source| source.peak(f64::INFINITY)).sum::<u64>() as f64 / seconds;
    let cap = fit::round_up((HEADROOM * of_others).max(peak / 10.0));
    is_crowd.then_some(Crowd { sources: alike.len(), peak, calm: None, cap })
}
