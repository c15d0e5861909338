//! Who is a regular, and who may become one.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use limiter_common::{regulars::MOST_REGULARS, state::Key};

const FORGOTTEN_AFTER: Duration = Duration::from_secs(30 * 86_400);
/// A source's last visit is stored again only when it is this much later.
const LAST_SEEN_STEP: Duration = Duration::from_secs(3600);
/// In each of the two halves of the candidates.
pub const MOST_CANDIDATES: usize = 500_000;

/// Milliseconds since 1970, since a regular outlasts a reboot.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct WallTime(pub u64);

impl WallTime {
    pub fn now() -> Self {
        Self(jiff::Timestamp::now().as_millisecond().try_into().unwrap_or(0))
    }

    pub fn before(self, time: Duration) -> Self {
        Self(self.0.saturating_sub(time.as_millis() as u64))
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Visits {
    pub first: WallTime,
    pub last: WallTime,
    /// Of the prefix that the key stands for.
    pub length: u8,
    pub is_regular: bool,
}

#[derive(Default)]
pub struct Book {
    regulars: HashMap<Key, Visits>,
    /// The sources that have been seen, but not yet for long enough. When the newer half is full, the older is
    /// dropped. So new sources push out only each other.
    candidates: [HashMap<Key, Visits>; 2],
    /// Those that have changed since they were last stored.
    changed: HashSet<Key>,
}

impl Book {
    pub fn get(&self, source: &Key) -> Option<Visits> {
        [&self.regulars]
            .into_iter()
            .chain(&self.candidates)
            .find_map(|part| part.get(source))
            .copied()
    }

    /// Makes it a candidate if there is no room for another regular.
    pub fn put(&mut self, source: Key, visits: Visits) {
        let [newer, older] = &mut self.candidates;
        older.remove(&source);
        if self.regulars.contains_key(&source)
            || visits.is_regular && self.regulars.len() < MOST_REGULARS as usize
        {
            newer.remove(&source);
            self.regulars.insert(source, Visits { is_regular: true, ..visits });
            return;
        }
        if newer.len() == MOST_CANDIDATES {
            *older = std::mem::take(newer);
        }
        newer.insert(source, Visits { is_regular: false, ..visits });
    }

    /// Returns whether this visit has made the source a regular. Only one that `is_calm` counts towards that.
    pub fn note_visit(
        &mut self,
        source: Key,
        length: u8,
        at: WallTime,
        is_calm: bool,
        regular_after: Duration,
    ) -> bool {
        let known = self.get(&source);
        let was_regular = known.is_some_and(|it| it.is_regular);
        if !is_calm && !was_regular {
            return false;
        }
        let first = known.map_or(at, |it| it.first);
        let is_regular = was_regular || at.since(first) >= regular_after;
        if known.is_none_or(|it| it.is_regular != is_regular || at.since(it.last) >= LAST_SEEN_STEP)
        {
            self.put(source, Visits { first, last: at, length, is_regular });
            self.changed.insert(source);
        }
        !was_regular && self.regulars.contains_key(&source)
    }

    pub fn drop_candidate(&mut self, source: &Key) {
        self.candidates.iter_mut().for_each(|half| _ = half.remove(source));
    }

    /// Returns the regulars among them.
    pub fn forget(&mut self, mut is_chosen: impl FnMut(&Key, &Visits) -> bool) -> Vec<Key> {
        self.candidates
            .iter_mut()
            .for_each(|half| half.retain(|source, visits| !is_chosen(source, visits)));
        self.regulars
            .extract_if(|source, visits| is_chosen(source, visits))
            .map(|(source, _)| source)
            .collect()
    }

    /// Likewise.
    pub fn forget_absent(&mut self, now: WallTime) -> Vec<Key> {
        self.forget(|_, visits| now.since(visits.last) > FORGOTTEN_AFTER)
    }

    pub fn regulars(&self) -> impl Iterator<Item = (Key, Visits)> {
        self.regulars.iter().map(|(&source, &visits)| (source, visits))
    }

    /// In an order that [`Book::put`] turns into the same book.
    pub fn all(&self) -> impl Iterator<Item = (Key, Visits)> {
        let candidates =
            self.candidates.iter().rev().flatten().map(|(&source, &visits)| (source, visits));
        self.regulars().chain(candidates)
    }

    pub fn len(&self) -> usize {
        self.regulars.len() + self.candidates.iter().map(HashMap::len).sum::<usize>()
    }

    pub fn take_changed(&mut self) -> Vec<(Key, Visits)> {
        std::mem::take(&mut self.changed)
            .into_iter()
            .filter_map(|source| Some((source, self.get(&source)?)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use limiter_common::state::Address;

    use super::*;

    const AFTER: Duration = Duration::from_secs(600);
    const DAY: u64 = 86_400;

    fn visit(book: &mut Book, source: u64, seconds: u64, is_calm: bool) -> bool {
        let source = Key { address: Address([source, 0]), ..Key::NOBODY };
        book.note_visit(source, 32, WallTime(seconds * 1000), is_calm, AFTER)
    }

    #[test]
    fn it_takes_two_calm_visits_that_are_far_enough_apart() {
        let book = &mut Book::default();
        let visits =
            [(0, false), (600, true), (1199, true), (5000, false), (DAY, true), (2 * DAY, true)];
        assert_eq!(
            visits.map(|(at, is_calm)| visit(book, 1, at, is_calm)),
            [false, false, false, false, true, false]
        );
    }

    #[test]
    fn only_absence_makes_it_forget_a_regular() {
        let book = &mut Book::default();
        assert!(
            [1, 2]
                .into_iter()
                .all(|source| !visit(book, source, 0, true) && visit(book, source, 600, true))
        );
        (3..1_100_000).for_each(|source| _ = visit(book, source, 700, true));
        assert!(book.len() <= 2 + 2 * MOST_CANDIDATES);
        visit(book, 2, 29 * DAY, false);
        assert_eq!(book.forget_absent(WallTime(31 * DAY * 1000)).len(), 1);
        assert_eq!((book.regulars().count(), book.len()), (1, 1));
    }
}
