//! Bans and allowances, in the kernel.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use anyhow::Result;
use ipnet::IpNet;
use limiter_common::{
    bans::{Entry, FILTER_WORDS, Prefix, region, region_offset},
    state::Family,
    time::{Moment, Span},
};

use super::{Datapath, sys::Table};
use crate::bans::Kind;

fn key(prefix: IpNet) -> Prefix {
    Prefix::new(prefix.addr().into(), Family::of(prefix.addr()), prefix.prefix_len().into())
}

impl Datapath {
    fn trie(&self, kind: Kind) -> &Table<Prefix, Entry> {
        match kind {
            Kind::Ban => &self.tables.bans,
            Kind::Allowance => &self.tables.allowances,
        }
    }

    /// Callers must take turns, since the filter's words are read and written back.
    pub fn add_listed(&self, kind: Kind, prefix: IpNet, time_left: Option<Duration>) -> Result<()> {
        let (key, now) = (key(prefix), self.now());
        let ends = time_left.map_or(Moment(u64::MAX), |left| now + Span::saturating_from(left));
        self.trie(kind).set(&key, Entry { ends, bits: key.bits.into() })?;

        let [first, last] = match u32::from(prefix.prefix_len()) < region_offset(key.family) {
            true => [0, u16::MAX.into()],
            false => [prefix.network(), prefix.broadcast()]
                .map(|end| u32::from(region(end.into(), key.family))),
        };
        for word in first / u64::BITS..=last / u64::BITS {
            let bits =
                (0..u64::BITS).filter(|bit| (first..=last).contains(&(word * u64::BITS + bit)));
            let known = self.tables.ban_filter.get(&word)?.unwrap_or(0);
            self.tables.ban_filter.set(&word, bits.fold(known, |word, bit| word | 1 << bit))?;
        }
        let signals = &self.tables.signals;
        signals.has_listings[key.family.index()].store(u64::MAX, SeqCst);
        signals.has_bans.fetch_or((kind == Kind::Ban).into(), SeqCst);
        signals.invalidate_cache();
        Ok(())
    }

    pub fn remove_listed(&self, kind: Kind, prefix: IpNet) -> Result<()> {
        Ok(self.trie(kind).remove(&key(prefix))?)
    }

    pub fn note_no_bans(&self) {
        self.tables.signals.has_bans.store(0, SeqCst);
    }

    /// Takes the lookups off every packet's way.
    pub fn note_nothing_listed(&self) -> Result<()> {
        self.tables.signals.has_listings.iter().for_each(|word| word.store(0, SeqCst));
        Ok(self.tables.ban_filter.set_all((0..FILTER_WORDS).map(|word| (word, 0)))?)
    }
}
