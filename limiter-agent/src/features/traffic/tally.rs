//! Packets by some name, in bounded memory. When it is full, it forgets the names that have sent least lately.

use std::{collections::HashMap, hash::Hash, time::Instant};

/// It is cut down to half of this.
const MOST_NAMES: usize = 4096;
/// A packet's part in a rate falls to 1/e in this many seconds.
const MEMORY_SECONDS: f64 = 2.0;

#[derive(Clone, Copy)]
pub struct Count {
    pub packets: u64,
    /// Packets a second, as of `at`.
    rate: f64,
    at: Instant,
}

impl Count {
    /// Packets a second, over the last few seconds.
    pub fn rate(&self, now: Instant) -> f64 {
        self.rate * (-now.duration_since(self.at).as_secs_f64() / MEMORY_SECONDS).exp()
    }
}

pub struct Tally<Name>(HashMap<Name, Count>);

impl<Name> Default for Tally<Name> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<Name: Copy + Hash + Ord> Tally<Name> {
    /// Adds a sample of `packets` that stands for `weight` like it. A new name enters without that weight, or
    /// each forged source in a flood would look like hundreds of packets.
    pub fn add(&mut self, name: Name, packets: u32, weight: u32, now: Instant) {
        let count = self.0.entry(name).or_insert(Count { packets: 0, rate: 0.0, at: now });
        let more = u64::from(packets) * if count.packets == 0 { 1 } else { u64::from(weight) };
        let rate = count.rate(now) + more as f64 / MEMORY_SECONDS;
        *count = Count { packets: count.packets + more, rate, at: now };
        if self.0.len() > MOST_NAMES {
            self.0 = self.busiest_first(now).into_iter().take(MOST_NAMES / 2).collect();
        }
    }

    /// By their rates, so that an old flood does not hide a new one.
    pub fn busiest_first(&self, now: Instant) -> Vec<(Name, Count)> {
        let mut all = Vec::from_iter(self.0.iter().map(|(&name, &count)| (name, count)));
        // The bits of floats that are not negative sort as the floats do.
        all.sort_by_cached_key(|&(name, count)| (!count.rate(now).to_bits(), !count.packets, name));
        all
    }

    /// By their totals.
    pub fn heaviest_first(&self) -> Vec<(Name, u64)> {
        let mut all = Vec::from_iter(self.0.iter().map(|(&name, count)| (name, count.packets)));
        all.sort_unstable_by_key(|&(name, packets)| (!packets, name));
        all
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_new_flood_outranks_a_larger_old_one_and_outlasts_strangers() {
        let (mut tally, start) = (Tally::default(), Instant::now());
        (0..1000).for_each(|_| tally.add(0, 1, 1000, start));
        let later = start + Duration::from_secs(60);
        (0..100).for_each(|_| tally.add(1, 1, 10, later));
        assert_eq!(tally.heaviest_first(), [(0, 999_001), (1, 991)]);
        (2..20_000).for_each(|stranger| tally.add(stranger, 1, 500, later));
        let busiest = tally.busiest_first(later);
        assert_eq!((busiest[0].0, busiest[1].1.packets), (1, 1));
        assert!(busiest.len() <= MOST_NAMES);
    }
}
