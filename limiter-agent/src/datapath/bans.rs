//! Bans and allowances, in the kernel.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use anyhow::Result;
use aya::{
    maps::{Array, LpmTrie, MapData, MapError, lpm_trie},
    sys::SyscallError,
};
use ipnet::IpNet;
use limiter_common::{
    bans::{Entry, FILTER_WORDS, Prefix, region, region_offset},
    state::Family,
    time::{Moment, Span},
};
use serde::{Deserialize, Serialize};
use strum::Display;

use super::{maps::SharedMaps, store::Store};

#[derive(Clone, Copy, Debug, Deserialize, Display, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Ban,
    Allowance,
}

/// From a [`Prefix`] to an [`Entry`], as the words that aya takes.
type Trie = LpmTrie<MapData, [u32; 5], [u64; 2]>;

fn prefix_of(prefix: IpNet) -> Prefix {
    Prefix::new(prefix.addr().into(), Family::of(prefix.addr()), prefix.prefix_len().into())
}

fn key_of(prefix: Prefix) -> lpm_trie::Key<[u32; 5]> {
    let [bits, rest @ ..]: [u32; 6] = bytemuck::cast(prefix);
    lpm_trie::Key::new(bits, rest)
}

pub struct BanMaps {
    /// By [`Kind`].
    tries: [Trie; 2],
    filter: Array<MapData, u64>,
    /// What `filter` holds.
    filter_words: Vec<u64>,
    store: Arc<Store>,
}

impl BanMaps {
    pub(super) fn new(maps: &SharedMaps) -> Result<Self> {
        Ok(Self {
            tries: [maps.open("BANS")?, maps.open("ALLOWANCES")?],
            filter: maps.open("BAN_FILTER")?,
            filter_words: vec![0; FILTER_WORDS as usize],
            store: maps.store.clone(),
        })
    }

    /// The trie comes last, since a filter that says too much costs only time.
    pub fn add(&mut self, kind: Kind, prefix: IpNet, time_left: Option<Duration>) -> Result<()> {
        let (key, now) = (prefix_of(prefix), self.store.clock.now());
        let [first, last] = match u32::from(prefix.prefix_len()) < region_offset(key.family) {
            true => [0, u16::MAX.into()],
            false => [prefix.network(), prefix.broadcast()]
                .map(|end| u32::from(region(end.into(), key.family))),
        };
        for index in first / u64::BITS..=last / u64::BITS {
            let bits =
                (0..u64::BITS).filter(|bit| (first..=last).contains(&(index * u64::BITS + bit)));
            let known = self.filter_words[index as usize];
            self.set_filter_word(index, bits.fold(known, |word, bit| word | 1 << bit))?;
        }
        let ends = time_left.map_or(Moment(u64::MAX), |left| now + Span::saturating_from(left));
        let entry: [u64; 2] = bytemuck::cast(Entry { ends, bits: key.bits.into() });
        self.tries[kind as usize].insert(&key_of(key), entry, 0)?;

        let signals = &self.store.signals;
        signals.has_listings[key.family.index()].store(u64::MAX, SeqCst);
        signals.has_bans.fetch_or((kind == Kind::Ban).into(), SeqCst);
        signals.invalidate_cache();
        Ok(())
    }

    pub fn remove(&mut self, kind: Kind, prefix: IpNet) -> Result<()> {
        match self.tries[kind as usize].remove(&key_of(prefix_of(prefix))) {
            Err(MapError::SyscallError(SyscallError { io_error, .. }))
                if io_error.kind() == std::io::ErrorKind::NotFound =>
            {
                Ok(())
            }
            removed => Ok(removed?),
        }
    }

    pub fn note_no_bans(&mut self) {
        self.store.signals.has_bans.store(0, SeqCst);
    }

    /// Takes the lookups off every packet's way.
    pub fn note_nothing_listed(&mut self) {
        self.store.signals.has_listings.iter().for_each(|word| word.store(0, SeqCst));
        // A word that stays set costs only time.
        (0..FILTER_WORDS).try_for_each(|index| self.set_filter_word(index, 0)).ok();
    }

    fn set_filter_word(&mut self, index: u32, word: u64) -> Result<()> {
        if self.filter_words[index as usize] != word {
            self.filter.set(index, word, 0)?;
            self.filter_words[index as usize] = word;
        }
        Ok(())
    }
}
