//! Buckets for the keys that find the table full.
//!
//! The table is set-associative, like a CPU's cache: a key is stored as a keyed hash, its *tag*, in any
//! of the eight *ways* of one set. A new key replaces the one with the lowest rank. A key that has sent
//! one packet has that packet's time as its rank. A key that has sent more has the time at which its
//! bucket is full again, which is in the future. So forged sources replace each other, and a key that
//! keeps sending stays.
//!
//! Ordering: a tag changes by a compare-and-swap, after its bucket is ready. [`find`] reads the tags before
//! whatever follows. So a key is not judged by the bucket of the way's former key, and one that has just
//! left is found in the table. A stale rank only changes which key is replaced.

use limiter_common::{
    hash::place,
    state::{Bucket, Key, PROBATION_WAYS as WAYS, ProbationSet},
    time::Moment,
};

use crate::{
    raw::{atomic::Word, bounds::opaque},
    shared::{
        maps::{LiveBucket, PROBATION},
        policy::settings,
    },
};

type Set = ProbationSet<Word, LiveBucket>;

/// The low bits of a rank say when its key last asked for room.
const SPARE_BITS: u64 = WAYS as u64 - 1;

/// A key's place.
#[derive(Clone, Copy)]
pub struct Way {
    set: &'static Set,
    index: usize,
    tag: u64,
}

impl Way {
    #[inline(always)]
    fn new(set: &'static Set, index: u64, tag: u64) -> Self {
        Self { set, index: opaque(index) as usize % WAYS, tag }
    }

    #[inline(always)]
    pub fn bucket(self) -> &'static LiveBucket {
        &self.set.buckets[self.index]
    }

    #[inline(always)]
    pub fn set_rank(self, rank: Moment) {
        let word = &self.set.ranks[self.index];
        word.set(rank.0 & !SPARE_BITS | word.get() & SPARE_BITS);
    }

    /// True once for each of the agent's `sweeps`, so that it can tell many keys from one busy one.
    #[inline(always)]
    pub fn asks_anew(self, sweeps: u64) -> bool {
        let (word, turn) = (&self.set.ranks[self.index], sweeps % SPARE_BITS + 1);
        let rank = word.get();
        word.set(rank & !SPARE_BITS | turn);
        rank & SPARE_BITS != turn
    }

    #[inline(always)]
    pub fn leave(self) {
        if self.set.tags[self.index].compare_and_swap(self.tag, 0) == self.tag {
            self.set_rank(Moment::UNSET);
        }
    }
}

/// `salt` is that of the key's rule.
#[inline(always)]
fn locate(key: &Key, salt: u64) -> Option<(&'static Set, u64)> {
    let tag =
        settings().seeds.hash(key.address, key.family).wrapping_add(salt ^ key.rule.salt_of_kind());
    Some((PROBATION.get(place(tag, settings().probation_sets))?, tag))
}

#[inline(always)]
fn search(set: &Set, tag: u64) -> Option<u64> {
    (0..WAYS).find(|&index| set.tags[index].get() == tag).map(|index| index as u64)
}

#[inline(always)]
pub fn find(key: &Key, salt: u64) -> Option<Way> {
    let (set, tag) = locate(key, salt)?;
    // Prefetch the cache lines that an insertion needs, since one is likely to follow.
    set.ranks[0].get();
    for way in [0, 3, 6] {
        set.buckets[way].state.get();
    }
    let index = search(set, tag);
    set.ranks[0].order_accesses();
    Some(Way::new(set, index?, tag))
}

/// Returns whether the key that it replaced still owed something, or `None` if another CPU came
/// between. The bucket is ready before its tag shows, so that no other CPU's charge is lost.
#[inline(always)]
pub fn insert(
    key: &Key,
    salt: u64,
    bucket: Bucket,
    now: Moment,
    is_stranger: bool,
) -> Option<bool> {
    const ATTEMPTS: u32 = 2;
    let (set, tag) = locate(key, salt)?;
    for _ in 0..ATTEMPTS {
        let way = Way::new(set, lowest_ranked(set), tag);
        let (former, old) = (set.tags[way.index].get(), way.bucket().get());
        // In this order, two CPUs with one key either pick the same way, or the later sees the tag. On arm64
        // each may get a way, which admits one more packet.
        if search(set, tag).is_some() {
            return None;
        }
        // Two CPUs may both get this far with one stranger, so it is charged only once it has the way.
        let ready = if is_stranger { Bucket::default() } else { bucket };
        if set.tags[way.index].get_in_order() == former
            && way.bucket().replace(old, ready)
            && set.tags[way.index].compare_and_swap(former, tag) == former
        {
            let rank = if is_stranger { now } else { bucket.expires() };
            set.ranks[way.index].set(rank.0 & !SPARE_BITS);
            return way
                .bucket()
                .replace(ready, bucket)
                .then_some(former != 0 && old.expires() > now);
        }
    }
    None
}

/// Without branches, which the CPU could not predict.
#[inline(always)]
fn lowest_ranked(set: &Set) -> u64 {
    let lesser = |a: u64, b: u64| {
        let excess = a.wrapping_sub(b);
        b.wrapping_add(excess & opaque((excess as i64 >> 63) as u64))
    };
    let ranked = |index: usize| set.ranks[index].get() & !SPARE_BITS | index as u64;
    (1..WAYS).fold(ranked(0), |lowest, index| lesser(lowest, ranked(index)))
}
