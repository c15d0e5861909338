//! Rebuilding the filter that [`limiter_common::filter`] describes, to fit the keys that there are.
//! A small one stays in the CPU's cache, and the bits of evicted keys go only in this way.

use std::{
    io,
    os::fd::BorrowedFd,
    sync::atomic::{
        Ordering::{Relaxed, SeqCst},
        fence,
    },
};

use limiter_common::{
    filter::{KEYS_A_WORD, locate},
    hash::Seeds,
};

use super::{maps::Store, signals::Signals};
use crate::datapath::sys::MappedWords;

const FEWEST_WORDS: u32 = 512;

pub fn most_words(max_keys: u32) -> u32 {
    max_keys.div_ceil(KEYS_A_WORD).max(FEWEST_WORDS)
}

pub struct Filter {
    words: MappedWords,
    seeds: Seeds,
}

impl Filter {
    pub fn new(map: BorrowedFd, max_keys: u32, seeds: Seeds) -> io::Result<Self> {
        Ok(Self { words: MappedWords::new(map, most_words(max_keys) as usize)?, seeds })
    }

    pub fn is_stale(&self, signals: &Signals) -> bool {
        let sample = &self.words[..FEWEST_WORDS as usize];
        let ones: u32 = sample.iter().map(|word| word.load(Relaxed).count_ones()).sum();
        let can_grow = signals.filter_words.load(Relaxed) < self.words.len() as u64;
        // A full table sets 31% of the bits of the largest.
        let most_percent = if can_grow { 25 } else { 42 };
        signals.is_filter_whole.load(Relaxed) == 0
            || ones > FEWEST_WORDS * u64::BITS * most_percent / 100
    }

    /// Meanwhile the programs ask the table itself.
    pub fn rebuild(&self, store: &Store) -> io::Result<()> {
        let (signals, wait) = (&store.signals, || store.clock.wait_for_programs());
        let length = (store.len_without_extensions() as u32 / 2)
            .clamp(FEWEST_WORDS, self.words.len() as u32);
        signals.is_filter_whole.store(0, SeqCst);
        wait();
        signals.filter_words.store(length.into(), SeqCst);
        wait();
        self.words[..length as usize].iter().for_each(|word| word.store(0, SeqCst));
        // The kernel reads the table with plain loads, which arm64 may move ahead of those stores. A key that a
        // program adds meanwhile would then lose its bits and be missed here too.
        fence(SeqCst);
        store.keys.table.for_each(|key, _| {
            let (index, bits) = locate(&self.seeds, &key, length);
            self.words[index as usize].fetch_or(bits, Relaxed);
            io::Result::Ok(())
        })?;
        // On arm64 a program may read its word of the filter before it reads the signal. After this wait, any
        // that sees the signal began when the filter was whole.
        if !cfg!(target_arch = "x86_64") {
            wait();
        }
        signals.is_filter_whole.store(1, SeqCst);
        Ok(())
    }
}
