//! Telling the outliers from the ordinary sources, and a token bucket that has room for the latter.

use std::net::IpAddr;

use limiter_policy::Unit;

/// An outlier sends this many times what nine in ten sources stay under, and this many times what the
/// heaviest ordinary one does. So a long tail is not cut, and nor is an office behind one address.
const TIMES_THE_BULK: f64 = 15.0;
const TIMES_THE_NEXT: f64 = 3.0;
/// Among sources that send once, a few packets make no abuser.
const FEWEST_CHARGES: usize = 50;
/// Those that send fewer may be forged, or scanners, and say nothing of what is ordinary.
pub const FEWEST_TO_COMPARE: usize = 3;
/// The spans of seconds over which sources are compared.
const SPANS: [f64; 3] = [1.0, 10.0, f64::INFINITY];
/// The rate is what a source keeps up for this long, and the burst covers the rest.
const SUSTAINED_SECONDS: f64 = 60.0;
/// For what the capture missed. The first that refuses every outlier is taken.
const HEADROOMS: [f64; 3] = [2.0, 1.5, 1.1];

#[derive(Clone, Copy)]
pub struct Charge {
    pub second: f64,
    pub units: u64,
}

pub struct Source {
    pub name: String,
    pub address: IpAddr,
    /// In order of time.
    pub charges: Vec<Charge>,
}

impl Source {
    /// The most in any span of so many seconds.
    pub fn peak(&self, span: f64) -> u64 {
        let (mut first, mut sum, mut most) = (0, 0, 0);
        for charge in &self.charges {
            sum += charge.units;
            while charge.second - self.charges[first].second >= span {
                sum -= self.charges[first].units;
                first += 1;
            }
            most = most.max(sum);
        }
        most
    }

    /// The smallest bucket that refuses it nothing at this rate a second.
    pub fn burst_at(&self, rate: f64) -> f64 {
        let (mut level, mut last, mut most) = (0f64, 0.0, 0f64);
        for &Charge { second, units } in &self.charges {
            level = (level - (second - last) * rate).max(0.0) + units as f64;
            (last, most) = (second, most.max(level));
        }
        most
    }
}

/// In seconds.
pub fn length(sources: &[Source]) -> f64 {
    let times = || sources.iter().flat_map(|source| &source.charges).map(|charge| charge.second);
    times().fold(f64::MIN, f64::max) - times().fold(f64::MAX, f64::min)
}

/// The ordinary sources and the outliers, each with the heaviest first.
pub fn set_apart(sources: &[Source]) -> (Vec<&Source>, Vec<&Source>) {
    let mut is_outlier = vec![false; sources.len()];
    let mut compared: Vec<_> =
        sources.iter().zip(0..).filter(|(it, _)| it.charges.len() >= FEWEST_TO_COMPARE).collect();
    if compared.len() < 5 {
        compared = sources.iter().zip(0..).collect();
    }
    for span in SPANS {
        let mut peaks: Vec<(f64, usize)> =
            compared.iter().map(|&(source, index)| (source.peak(span) as f64, index)).collect();
        peaks.sort_by(|a, b| b.0.total_cmp(&a.0));
        let tenth = (peaks.len() / 10).max(1);
        let stands_apart = |&count: &usize| {
            let (lightest, next, bulk) = (peaks[count - 1].0, peaks[count].0, peaks[tenth].0);
            lightest >= TIMES_THE_BULK * bulk && lightest >= TIMES_THE_NEXT * next
        };
        for &(_, index) in &peaks[..(1..=tenth).rfind(stands_apart).unwrap_or(0)] {
            is_outlier[index] |= sources[index].charges.len() >= FEWEST_CHARGES;
        }
    }
    let mut sorted: Vec<_> = sources.iter().zip(is_outlier).collect();
    sorted.sort_by_cached_key(|&(source, _)| (!source.peak(f64::INFINITY), &source.name));
    let those = |wanted| sorted.iter().filter(|it| it.1 == wanted).map(|it| it.0).collect();
    (those(false), those(true))
}

#[derive(Clone, Copy)]
pub struct Bucket {
    /// So many in `period`, which is a second or a minute.
    pub amount: u64,
    pub period: u64,
    pub burst: u64,
    pub headroom: f64,
}

impl Bucket {
    pub fn for_sources(
        ordinary: &[&Source],
        outliers: &[&Source],
        seconds: f64,
        unit: Unit,
    ) -> Self {
        let span = seconds.min(SUSTAINED_SECONDS);
        let sustained = ordinary.iter().map(|it| it.peak(span)).max().unwrap_or(1) as f64 / span;
        let buckets = HEADROOMS.map(|headroom| {
            let period = if sustained * headroom < 2.0 { 60 } else { 1 };
            let amount = round_up(sustained * headroom * period as f64);
            let needs =
                ordinary.iter().map(|source| source.burst_at(amount as f64 / period as f64));
            // Room for a merged frame, or for a browser's first visit.
            let least = if unit == Unit::Bytes { 65_536.0 } else { 6.0 };
            let burst = round_up((needs.fold(0.0, f64::max) * headroom).max(least));
            Self { amount, period, burst, headroom }
        });
        let refused =
            |bucket: &&Self| outliers.iter().filter(|source| bucket.refuses(source)).count();
        // Of equals, this gives the last.
        *buckets.iter().rev().max_by_key(refused).expect("there are three")
    }

    pub fn refuses(&self, source: &Source) -> bool {
        source.burst_at(self.amount as f64 / self.period as f64) > self.burst as f64
    }
}

/// To a number that a person would have chosen.
pub fn round_up(number: f64) -> u64 {
    let scale = 10f64.powf(number.max(1.0).log10().floor());
    let steps = [1.0, 1.2, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0].map(|step| step * scale);
    steps.into_iter().find(|&step| step >= number).unwrap_or(10.0 * scale).ceil() as u64
}
