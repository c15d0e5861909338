//! Telling a packet that crossed several captured interfaces, as a bridge and its port, from one that
//! was sent again.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use smallvec::SmallVec;

/// A packet is remembered for this long at least, and twice this at most.
const SPAN: Duration = Duration::from_millis(50);
const MOST_REMEMBERED: usize = 1 << 16;
/// Headers and all. A snap length leaves more of it on an interface with a shorter link header.
const COMPARED: usize = 64;

/// How often each interface has shown a packet.
type Sightings = SmallVec<[(u32, u32); 2]>;

#[derive(Default)]
pub struct Copies {
    hasher: RandomState,
    recent: HashMap<u64, Sightings>,
    older: HashMap<u64, Sightings>,
    since: Duration,
    /// The last packet of a capture that does not name interfaces, unless it repeated the one before.
    last: Option<(u64, Duration)>,
    pub skipped: u64,
    /// Those that may be copies, for all that such a capture shows.
    pub suspected: u64,
}

impl Copies {
    fn digest(&self, packet: &[u8]) -> u64 {
        self.hasher.hash_one(&packet[..packet.len().min(COMPARED)])
    }

    /// It is if another interface has shown it more often than this one. So a flood of equal packets
    /// counts in full.
    pub fn is_copy(&mut self, packet: &[u8], interface: u32, time: Duration) -> bool {
        if time - self.since > SPAN || self.recent.len() >= MOST_REMEMBERED {
            self.older = std::mem::take(&mut self.recent);
            self.older.retain(|_, _| time - self.since <= 2 * SPAN);
            self.since = time;
        }
        let digest = self.digest(packet);
        let sightings = self.recent.entry(digest);
        let sightings = sightings.or_insert_with(|| self.older.remove(&digest).unwrap_or_default());
        let most = sightings.iter().map(|&(_, count)| count).max().unwrap_or(0);
        let place = sightings.iter().position(|&(known, _)| known == interface);
        let place = place.unwrap_or_else(|| {
            sightings.push((interface, 0));
            sightings.len() - 1
        });
        sightings[place].1 += 1;
        let is_copy = sightings[place].1 <= most;
        self.skipped += u64::from(is_copy);
        is_copy
    }

    pub fn suspect(&mut self, packet: &[u8], time: Duration) {
        let digest = self.digest(packet);
        let repeats = self.last.is_some_and(|(last, at)| last == digest && time - at < SPAN);
        self.suspected += u64::from(repeats);
        self.last = (!repeats).then_some((digest, time));
    }
}
