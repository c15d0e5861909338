//! Bans and allowances made by command: in the kernel if there is an agent, and on disk.

mod entries;
mod format;
mod journal;
mod task;

use std::{
    ops::Bound,
    path::{Path, PathBuf},
    sync::{Arc, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use ipnet::IpNet;
use limiter_common::bans::{MOST_ENTRIES, PORT_SETS};
use limiter_policy::{Place, Services};

pub use self::entries::{Choice, DEFAULT_OWNER, Terms};
pub(crate) use self::task::remove_expired;
use self::{
    entries::{Change, Edit, End, Entries, Held, OwnerEntry, store},
    journal::Journal,
};
pub use crate::datapath::ListKind;
use crate::{
    datapath::{BanMaps, Listing},
    host::{disk, fallback::or_without, lock::Lock, panics::Critical},
};

/// Whoever is about to lock the folder holds this, and a command for as long as it runs. So an agent
/// that is starting waits for a command, and does not take it for another agent.
const TURNSTILE: &str = "turnstile";

/// Fails rather than wait behind a change that a stalled disk holds up.
pub fn lock(bans: &Critical<Bans>) -> Result<MutexGuard<'_, Bans>> {
    bans.lock_unless(|| {
        let waited = disk::stalled_for()?;
        Some(anyhow!(
            "{}, so bans cannot be read or changed; limiting goes on",
            disk::stall_in_words(waited)
        ))
    })
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub prefix: IpNet,
    pub time_left: Option<Duration>,
    pub terms: Arc<Terms>,
}

fn in_force<'a>(
    entries: impl Iterator<Item = (&'a (ListKind, IpNet), &'a Held)>,
) -> impl Iterator<Item = Listed> {
    let now = End::now();
    entries.flat_map(move |(&(_, prefix), held)| {
        held.iter().filter(move |entry| entry.end > now).map(move |entry| Listed {
            prefix,
            time_left: entry.end.time_from(now),
            terms: entry.terms.clone(),
        })
    })
}

/// Part of a list, and the prefix after which the rest comes.
pub type Page = (Vec<Listed>, Option<IpNet>);

/// As [`Bans::page`], from a folder.
pub fn read_page(folder: &Path, kind: ListKind, after: Option<IpNet>, most: usize) -> Result<Page> {
    let (entries, next) = journal::read_page(folder, kind, after, most)?;
    Ok((in_force(entries.iter()).collect(), next))
}

pub struct Removal {
    /// Those that had something to remove.
    pub prefixes: Vec<IpNet>,
    /// Why it is not on disk yet.
    pub unstored: Option<anyhow::Error>,
}

pub struct Bans {
    /// `None` in a command that works on the folder.
    maps: Option<BanMaps>,
    entries: Entries,
    /// No entry ends before this.
    next_end: End,
    /// Those that bans name, and maybe some that they no longer do.
    port_sets: Vec<Services>,
    /// `None` if the default folder could not be had, so that nothing can be changed.
    journal: Option<Journal>,
    _turn: Option<Lock>,
}

impl Bans {
    pub fn restore(folder: &Place<PathBuf>, maps: BanMaps) -> Result<Self> {
        // A folder that cannot be written has no commands to wait for.
        let turn = Lock::wait_for_file(&folder.at.join(TURNSTILE));
        let lock = Journal::lock(&folder.at).and_then(|lock| {
            let name = folder.at.display();
            lock.with_context(|| {
                format!("another agent is using {name}; give this one its own with --state-dir")
            })
        });
        drop(turn);
        let mut bans = Self::load(&folder.at, or_without(folder, "bans and allowances", lock)?)?;
        bans.maps = Some(maps);
        for kind in [ListKind::Ban, ListKind::Allowance] {
            let Self { maps: Some(maps), entries, port_sets, .. } = &mut bans else { break };
            let all = entries.iter().filter(|(key, _)| key.0 == kind);
            maps.set(kind, port_sets, listings(all.map(|(key, held)| (key.1, held))))?;
        }
        Ok(bans)
    }

    /// For a command, with no kernel. `None` if an agent has the folder.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        let turn = Lock::wait_for_file(&folder.join(TURNSTILE)).ok();
        let bans = Journal::lock(folder)?.map(|lock| Self::load(folder, Some(lock))).transpose()?;
        Ok(bans.map(|bans| Self { _turn: turn, ..bans }))
    }

    fn load(folder: &Path, lock: Option<Lock>) -> Result<Self> {
        let (entries, extent) =
            if lock.is_some() { journal::read(folder)? } else { Default::default() };
        let journal = lock.map(|lock| Journal::new(folder, lock, extent));
        let (maps, port_sets) = Default::default();
        let mut bans =
            Self { maps, entries, next_end: End(i64::MIN), port_sets, journal, _turn: None };
        bans.remove_ended()?;
        bans.count_port_sets();
        Ok(bans)
    }

    pub fn has_folder(&self) -> bool {
        self.journal.is_some()
    }

    fn count_port_sets(&mut self) {
        self.port_sets.clear();
        for ports in
            self.entries.values().flatten().filter_map(|entry| entry.terms.services.as_ref())
        {
            if !self.port_sets.contains(ports) {
                self.port_sets.push(ports.clone());
            }
        }
    }

    /// Adding a prefix again, with the same owner and ports, sets its time afresh.
    pub fn add(
        &mut self,
        kind: ListKind,
        prefixes: &[IpNet],
        lasts: Option<Duration>,
        terms: Terms,
    ) -> Result<()> {
        let end = lasts.map_or(End::NEVER, End::after);
        let edit = Edit::Add(OwnerEntry { end, terms: terms.into() });
        let change = Change { kind, prefixes: prefixes.to_vec(), edit };
        let mut before = self.apply(&change)?;
        if let Err(error) = self.record(&change) {
            self.exchange(kind, &mut before)?;
            return Err(error.context("nothing was changed"));
        }
        self.next_end = self.next_end.min(end);
        Ok(())
    }

    /// With no `prefixes` it is about all of them. With an agent it takes effect even if it cannot be stored.
    pub fn remove(
        &mut self,
        kind: ListKind,
        prefixes: Option<&[IpNet]>,
        choice: Choice,
    ) -> Result<Removal> {
        self.remove_ended()?;
        let all = || self.entries.keys().filter(|key| key.0 == kind).map(|key| key.1).collect();
        let prefixes = prefixes.map_or_else(all, <[_]>::to_vec);
        let mut change = Change { kind, prefixes, edit: Edit::Remove(choice) };
        change.prefixes = self.apply(&change)?.into_iter().map(|(prefix, _)| prefix).collect();
        let unstored = (!change.prefixes.is_empty()).then(|| self.record(&change).err()).flatten();
        match (unstored, &mut self.journal) {
            (Some(error), _) if self.maps.is_none() => Err(error.context("nothing was changed")),
            (unstored, journal) => {
                journal.iter_mut().for_each(|journal| journal.is_behind |= unstored.is_some());
                Ok(Removal { prefixes: change.prefixes, unstored })
            }
        }
    }

    fn record(&mut self, change: &Change) -> Result<()> {
        self.journal.iter_mut().try_for_each(|journal| journal.record(change, &self.entries))
    }

    /// In memory and in the kernel, whole or not at all. Returns what each prefix that it has changed held.
    fn apply(&mut self, Change { kind, prefixes, edit }: &Change) -> Result<Vec<(IpNet, Held)>> {
        ensure!(
            self.has_folder(),
            "this agent has no folder for bans; restart it with --state-dir"
        );
        let mut new = 0;
        let edited = prefixes.iter().filter_map(|&prefix| {
            let before = self.entries.get(&(*kind, prefix));
            let mut after = before.cloned().unwrap_or_default();
            edit.apply(&mut after);
            new += usize::from(before.is_none() && !after.is_empty());
            before.map_or(!after.is_empty(), |before| *before != after).then_some((prefix, after))
        });
        let mut edited: Vec<_> = edited.collect();
        ensure!(
            self.entries.len() + new <= MOST_ENTRIES as usize,
            "that would make over {MOST_ENTRIES} bans and allowances, which is the limit; use `deny`"
        );
        self.admit_port_sets(&edited)?;
        if let Err(error) = self.exchange(*kind, &mut edited) {
            return Err(error.context(match self.exchange(*kind, &mut edited) {
                Ok(()) => "the kernel did not take it, so nothing has changed",
                Err(_) => "the kernel took only part of it, which lasts until a restart",
            }));
        }
        Ok(edited)
    }

    fn admit_port_sets(&mut self, edited: &[(IpNet, Held)]) -> Result<()> {
        let wanted =
            || edited.iter().flat_map(|(_, held)| held).filter_map(|it| it.terms.services.as_ref());
        if wanted().all(|ports| self.port_sets.contains(ports)) {
            return Ok(());
        }
        self.count_port_sets();
        for ports in wanted() {
            if !self.port_sets.contains(ports) {
                ensure!(
                    self.port_sets.len() < PORT_SETS,
                    "bans name {PORT_SETS} different lists of ports, which is the limit; use a list that `list` shows, or leave out --port"
                );
                self.port_sets.push(ports.clone());
            }
        }
        Ok(())
    }

    /// Swaps what each prefix holds with what `others` has for it, even if the kernel fails to follow.
    fn exchange(&mut self, kind: ListKind, others: &mut [(IpNet, Held)]) -> Result<()> {
        for (prefix, other) in others.iter_mut() {
            let held = self.entries.remove(&(kind, *prefix)).unwrap_or_default();
            store(&mut self.entries, (kind, *prefix), std::mem::replace(other, held));
        }
        let Self { maps: Some(maps), entries, port_sets, .. } = self else { return Ok(()) };
        let now = |prefix| entries.get(&(kind, prefix));
        let held = others.iter().filter_map(|(prefix, _)| Some((*prefix, now(*prefix)?)));
        maps.set(kind, port_sets, listings(held))?;
        for (prefix, before) in others.iter() {
            let is_kept = |ports| {
                now(*prefix).into_iter().flatten().any(|it| it.terms.services.as_ref() == ports)
            };
            let mut ended =
                before.iter().map(|it| it.terms.services.as_ref()).filter(|&it| !is_kept(it));
            ended.try_for_each(|ports| maps.remove(kind, *prefix, ports))?;
        }
        // Bans sort first.
        if entries.keys().next().is_none_or(|&(first, _)| first != ListKind::Ban) {
            maps.note_no_bans();
        }
        if entries.is_empty() {
            maps.note_nothing_listed();
        }
        Ok(())
    }

    /// The file needs no change, since it has their ends.
    fn remove_ended(&mut self) -> Result<()> {
        let now = End::now();
        if now < self.next_end {
            return Ok(());
        }
        for kind in [ListKind::Ban, ListKind::Allowance] {
            let ended = self
                .entries
                .iter()
                .filter(|(key, held)| key.0 == kind && held.iter().any(|entry| entry.end <= now));
            let left = |held: &Held| held.iter().filter(|entry| entry.end > now).cloned().collect();
            let mut ended: Vec<_> = ended.map(|(key, held)| (key.1, left(held))).collect();
            if !ended.is_empty() {
                self.exchange(kind, &mut ended)?;
            }
        }
        self.next_end =
            self.entries.values().flatten().map(|it| it.end).min().unwrap_or(End::NEVER);
        Ok(())
    }

    /// Removes expired bans, and stores what the file lacks: the removals that a full disk has refused, and
    /// the wall times of timed entries after the wall clock was stepped. Call it once a second.
    pub fn tend(&mut self) -> Result<()> {
        self.remove_ended()?;
        let Some(journal) = self.journal.as_mut() else { return Ok(()) };
        let (was_behind, has_timed) = (journal.is_behind, self.next_end != End::NEVER);
        let is_due = was_behind || has_timed && journal.has_old_header();
        let has_caught_up = is_due && journal.catch_up(&self.entries).is_ok();
        if has_caught_up && was_behind {
            log::info!(
                "the disk has room again, and the bans that were lifted meanwhile are stored"
            );
        }
        Ok(())
    }

    /// The entries of up to `most` prefixes that come `after` one.
    pub fn page(&self, kind: ListKind, after: Option<IpNet>, most: usize) -> Page {
        let start = after
            .map_or(Bound::Included((kind, IpNet::default())), |at| Bound::Excluded((kind, at)));
        let range =
            self.entries.range((start, Bound::Unbounded)).take_while(|(key, _)| key.0 == kind);
        let page: Vec<_> = range.take(most).collect();
        let next = page.last().filter(|_| page.len() == most).map(|(key, _)| key.1);
        (in_force(page.into_iter()).collect(), next)
    }

    /// The entries that hold all of `prefix`, the narrowest first.
    pub fn covering(&self, kind: ListKind, prefix: IpNet) -> impl Iterator<Item = Listed> {
        let wider = std::iter::successors(Some(prefix), IpNet::supernet);
        in_force(wider.filter_map(move |prefix| self.entries.get_key_value(&(kind, prefix))))
    }
}

/// The kernel has one entry for each prefix and list of ports, which lasts while any owner's does.
fn listings<'a>(
    held: impl Iterator<Item = (IpNet, &'a Held)>,
) -> impl Iterator<Item = Listing<'a>> {
    let now = End::now();
    held.flat_map(move |(prefix, held)| {
        held.iter().map(move |entry| {
            let alike = held.iter().filter(|other| other.terms.services == entry.terms.services);
            let end = alike.fold(entry.end, |end, other| end.max(other.end));
            Listing {
                prefix,
                services: entry.terms.services.as_ref(),
                time_left: end.time_from(now),
            }
        })
    })
}
