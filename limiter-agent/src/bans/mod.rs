//! Bans and allowances made by command: on disk first, then in the kernel.

mod journal;

use std::{
    path::PathBuf,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Error, Result, ensure};
use ipnet::IpNet;
use limiter_common::bans::MOST_ENTRIES;

use self::journal::{Change, End, Entries, Journal};
pub use crate::datapath::Kind;
use crate::{
    datapath::BanMaps,
    policy::{Place, Policy},
    text,
};

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

fn time_left(end: End) -> Option<Duration> {
    end.map(|end| Duration::from_millis(end.saturating_sub(now_ms())))
}

#[derive(Clone, Copy, Debug)]
pub struct Listed {
    pub prefix: IpNet,
    pub time_left: Option<Duration>,
}

pub struct Bans {
    maps: BanMaps,
    entries: Entries,
    /// No entry ends before this.
    next_end: u64,
    /// `None` if the default folder could not be had, so that nothing can be changed.
    journal: Option<Journal>,
}

impl Bans {
    pub fn restore(folder: &Place<PathBuf>, maps: BanMaps) -> Result<Self> {
        let lock = folder.or_without("bans and allowances", Journal::lock(&folder.at))?;
        let contents = if lock.is_some() { journal::read(&folder.at)? } else { Default::default() };
        let journal = lock.map(|lock| Journal::new(&folder.at, lock, &contents));
        let mut bans = Self { maps, entries: contents.entries, next_end: 0, journal };
        bans.remove_ended()?;
        for (&(kind, prefix), &end) in &bans.entries {
            bans.maps.add(kind, prefix, time_left(end))?;
        }
        Ok(bans)
    }

    /// Adding a prefix again sets its time afresh.
    pub fn add(
        &mut self,
        kind: Kind,
        prefix: IpNet,
        lasts: Option<Duration>,
        policy: &Policy,
    ) -> Result<()> {
        let allowed = self.covering(Kind::Allowance, prefix).next().map(|listed| listed.prefix);
        let allowed =
            allowed.or_else(|| policy.allow.iter().copied().find(|allow| allow.contains(&prefix)));
        if let (Kind::Ban, Some(allowed)) = (kind, allowed) {
            anyhow::bail!(
                "{} is allowed, by {}; end that with `unallow` or in the configuration first",
                text::prefix(&prefix),
                text::prefix(&allowed)
            );
        }
        let fits = self.entries.len() < MOST_ENTRIES as usize
            || self.entries.contains_key(&(kind, prefix));
        ensure!(
            fits,
            "there are {MOST_ENTRIES} bans and allowances, which is the limit; use `deny`"
        );
        let ends_unix_ms = lasts.map(|lasts| now_ms() + lasts.as_millis() as u64);
        let before = self.entries.get(&(kind, prefix)).copied();
        self.change(Change::Add { list: kind, prefix, ends_unix_ms })?;
        self.next_end = self.next_end.min(ends_unix_ms.unwrap_or(u64::MAX));
        self.maps.add(kind, prefix, lasts).or_else(|error| self.undo(kind, prefix, before, error))
    }

    /// Whether it was there.
    pub fn remove(&mut self, kind: Kind, prefix: IpNet) -> Result<bool> {
        self.remove_ended()?;
        let Some(&before) = self.entries.get(&(kind, prefix)) else { return Ok(false) };
        self.change(Change::Remove { list: kind, prefix })?;
        self.maps
            .remove(kind, prefix)
            .or_else(|error| self.undo(kind, prefix, Some(before), error))?;
        self.spare_lookups();
        Ok(true)
    }

    /// Stores again what the kernel still enforces, after it refused a change. Always an error.
    fn undo(&mut self, list: Kind, prefix: IpNet, before: Option<End>, cause: Error) -> Result<()> {
        let undone = self.change(match before {
            Some(ends_unix_ms) => Change::Add { list, prefix, ends_unix_ms },
            None => Change::Remove { list, prefix },
        });
        Err(cause.context(match undone {
            Ok(()) => "the kernel did not take it, so nothing has changed",
            Err(_) => "it is stored for the next start, but the kernel did not take it",
        }))
    }

    fn change(&mut self, change: Change) -> Result<()> {
        let journal = self
            .journal
            .as_mut()
            .context("this agent has no folder for bans; restart it with --state-dir")?;
        journal.record(change, &self.entries)?;
        change.apply(&mut self.entries);
        Ok(())
    }

    fn spare_lookups(&mut self) {
        // Bans sort first.
        if self.entries.keys().next().is_none_or(|&(first, _)| first != Kind::Ban) {
            self.maps.note_no_bans();
        }
        if self.entries.is_empty() {
            self.maps.note_nothing_listed();
        }
    }

    /// The file needs no change, since it has their ends.
    pub fn remove_ended(&mut self) -> Result<()> {
        let now = now_ms();
        if now < self.next_end {
            return Ok(());
        }
        let ended: Vec<_> = self
            .entries
            .iter()
            .filter(|(_, end)| end.is_some_and(|end| end <= now))
            .map(|(key, _)| *key)
            .collect();
        for (kind, prefix) in ended {
            self.maps.remove(kind, prefix)?;
            self.entries.remove(&(kind, prefix));
            self.spare_lookups();
        }
        self.next_end = self.entries.values().flatten().copied().min().unwrap_or(u64::MAX);
        Ok(())
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = Listed> {
        self.entries.keys().filter(move |key| key.0 == kind).filter_map(|&key| self.in_force(key))
    }

    /// The entries that hold all of `prefix`, the narrowest first.
    pub fn covering(&self, kind: Kind, prefix: IpNet) -> impl Iterator<Item = Listed> {
        std::iter::successors(Some(prefix), IpNet::supernet)
            .filter_map(move |prefix| self.in_force((kind, prefix)))
    }

    fn in_force(&self, key: (Kind, IpNet)) -> Option<Listed> {
        let time_left = time_left(*self.entries.get(&key)?);
        (time_left != Some(Duration::ZERO)).then_some(Listed { prefix: key.1, time_left })
    }
}
