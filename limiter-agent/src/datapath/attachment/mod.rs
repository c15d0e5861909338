//! Putting a generation on the interfaces and in the pin, whole or not at all.

mod link;
mod order;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use limiter_common::state::RuleId;
use limiter_policy::{Mode, text::counted};
use tokio::sync::watch;

pub use self::link::{Link, Placement, extra_program, main_program};
pub use self::order::Rival;
use super::{
    generation::{Current, Generation},
    pin::{self, Pin, PinnedLink, PinnedState, end},
    rule_table::RuleTable,
    splices::Keeper,
    store::Store,
    transaction::Transaction,
};
use crate::host::interfaces::Interface;

pub struct Attachment {
    links: watch::Sender<Vec<Link>>,
    pin: Option<Pin>,
    keeper: Keeper,
    /// An earlier agent's links, until they are taken over. `None` if it left nothing.
    inherited: Option<Vec<PinnedLink>>,
}

/// The links, for those who only look at them. No change holds them up.
#[derive(Clone)]
pub struct Links {
    links: watch::Receiver<Vec<Link>>,
    pin: Option<PathBuf>,
}

/// Where the programs are to be.
#[derive(Clone, Copy)]
pub struct Places<'a> {
    pub interfaces: &'a [Interface],
    /// Names that are still wanted, and whose links stay as they are, even if lost.
    pub awaited: &'a [String],
    pub placement: Placement,
}

impl Links {
    pub fn all(&self) -> Vec<Link> {
        self.links.borrow().clone()
    }

    /// True once `detach` has ended this agent's pinned enforcement.
    pub fn were_detached(&self) -> bool {
        self.pin.as_ref().is_some_and(|folder| !pin::stands(folder))
    }
}

impl Attachment {
    pub(super) fn open(pin: Option<&Path>, keeper: Keeper) -> Result<(Self, Option<PinnedState>)> {
        let pin = pin.map(Pin::lock).transpose()?;
        let read =
            |pin: &Pin| pin.state()?.map(|state| anyhow::Ok((state, pin.links()?))).transpose();
        let found = pin.as_ref().map(|pin| read(pin).with_context(|| pin.cannot_adopt()));
        let (state, inherited) = found.transpose()?.flatten().unzip();
        Ok((Self { links: watch::Sender::default(), pin, keeper, inherited }, state))
    }

    pub fn links(&self) -> Links {
        let pin = self.pin.as_ref().map(|pin| pin.folder().to_owned());
        Links { links: self.links.subscribe(), pin }
    }

    /// The interfaces that an earlier agent's programs are on: the names that they had, and their indexes.
    pub fn inherited(&self) -> Vec<(String, u32)> {
        let live = |link: &PinnedLink| Some((link.interface.clone(), link.main.interface().ok()??));
        self.inherited.iter().flatten().filter_map(live).collect()
    }

    /// Due before a program uses ids up to `last_id`, so that no later agent gives them out again.
    pub(super) fn reserve_ids(&self, in_force: &RuleTable, last_id: RuleId) -> Result<()> {
        let Some(pin) = self.pin.as_ref().filter(|_| last_id != in_force.last_id) else {
            return Ok(());
        };
        let table = RuleTable { last_id, ..in_force.clone() };
        Transaction::run(|transaction| pin.set_rule_table(&table, transaction))
    }

    /// `migrate` copies an earlier agent's buckets, if they need it, once its programs are out.
    pub(super) fn start(
        &mut self,
        generation: &Generation,
        interfaces: &[Interface],
        placement: Placement,
        store: &Store,
        migrate: Option<impl FnOnce() -> Result<()>>,
    ) -> Result<()> {
        let mut unclaimed = self.inherited.clone().unwrap_or_default();
        let (mut adopted, mut fresh) = (Vec::new(), Vec::new());
        for interface in interfaces {
            let found = claim(&mut unclaimed, (interface, interfaces), placement.mode);
            match found
                .with_context(|| self.pin.iter().map(Pin::cannot_adopt).collect::<String>())?
            {
                Some(link) => adopted.push(link),
                None => fresh.push(Link::attach(generation, interface, placement)?),
            }
        }
        let links = Transaction::run(|transaction| {
            // A crash must leave no link pinned without the maps that its program charges.
            if let Some(pin) = self.pin.as_ref().filter(|_| self.inherited.is_none()) {
                pin.set_maps(store, transaction)?;
            }
            self.pin.iter().try_for_each(|pin| pin.set_added_maps(store, transaction))?;
            let links = self.swap_in(generation, &adopted, fresh, transaction)?;
            if let Some((migrate, pin)) = migrate.zip(self.pin.as_ref()) {
                let moved =
                    migrate().and_then(|()| Transaction::run(|moving| pin.set_maps(store, moving)));
                match moved {
                    Err(error) if !adopted.iter().all(Link::can_be_put_back) => log::error!(
                        "the new rules are in force, but the pin may lack some buckets: {error:#}"
                    ),
                    moved => moved?,
                }
            }
            Ok(links)
        })?;
        self.publish(&adopted, links);
        self.keep_splices(generation);
        for link in unclaimed {
            log::info!(
                "ending what was pinned on {}, which is gone or no longer named",
                link.interface
            );
            leave(&link, generation);
        }
        if let Some((_, pin)) = self.inherited.take().zip(self.pin.as_ref()) {
            log::info!("adopted the buckets in {}", pin.folder().display());
        }
        Ok(())
    }

    /// Moves every link to `generation`, and to other `places` if there are any; or changes nothing.
    pub(super) fn switch(&mut self, generation: &Generation, places: Option<Places>) -> Result<()> {
        let (mut old, mut fresh, mut unwanted) = (self.links().all(), Vec::new(), Vec::new());
        if let Some(Places { interfaces, awaited, placement }) = places {
            unwanted = std::mem::take(&mut old);
            for interface in interfaces {
                match unwanted.iter().position(|link| link.is_on(interface)) {
                    Some(at) => old.push(unwanted.remove(at).renamed(interface)),
                    None => fresh.push(Link::attach(generation, interface, placement)?),
                }
            }
            old.extend(unwanted.extract_if(.., |link| awaited.contains(&link.interface.name)));
        }
        let new =
            Transaction::run(|transaction| self.swap_in(generation, &old, fresh, transaction))?;
        self.publish(&old, new);
        self.keep_splices(generation);
        for link in unwanted {
            link.leave_filters(true);
            leave(&link.as_pinned(), generation);
        }
        Ok(())
    }

    /// Returns what `old` became, and then `fresh`. The swaps come last, being the hardest to undo.
    fn swap_in(
        &self,
        generation: &Generation,
        old: &[Link],
        fresh: Vec<Link>,
        transaction: &mut Transaction,
    ) -> Result<Vec<Link>> {
        let prepared = old.iter().map(|link| link.prepare(generation));
        let new: Vec<_> = prepared.chain(fresh.into_iter().map(Ok)).collect::<Result<_>>()?;
        if let Some(pin) = &self.pin {
            pin.set_rule_table(&generation.table, transaction)?;
            pin.set_splices(generation.splices.as_ref().map(|splices| &splices.maps), transaction)?;
            pin.set_open(generation.open.as_ref().map(|open| &open.maps), transaction)?;
        }
        self.pin_links(&new, transaction)?;
        old.iter().zip(&new).try_for_each(|(old, new)| old.swap(new, transaction))?;
        Ok(new)
    }

    fn pin_links(&self, links: &[Link], transaction: &mut Transaction) -> Result<()> {
        let links: Vec<_> = links.iter().map(Link::as_pinned).collect();
        self.pin.iter().try_for_each(|pin| pin.set_links(&links, transaction))
    }

    fn publish(&self, old: &[Link], new: Vec<Link>) {
        // First, or the links would look lost while a program that they no longer need is detached.
        self.set_links(new.clone());
        for (old, new) in old.iter().zip(&new) {
            // It is unpinned, so it goes anyway when nobody holds it open.
            if let Err(error) = old.release(new) {
                log::warn!("cannot detach an unused program from {}: {error}", old.interface.name);
            }
        }
    }

    /// Call it after the links have changed. A pin keeps the splices itself.
    fn keep_splices(&mut self, generation: &Generation) {
        let splices = generation.splices.as_deref().filter(|_| self.pin.is_none());
        let interfaces =
            Vec::from_iter(self.links.borrow().iter().map(|link| link.interface.index));
        if let Err(error) = self.keeper.keep(splices, &interfaces) {
            log::warn!(
                "challenged connections would hang after a crash; set pin, or mend this: {error:#}"
            );
        }
    }

    fn set_links(&self, mut links: Vec<Link>) {
        links.sort_by(|a, b| a.interface.name.cmp(&b.interface.name));
        links.iter().for_each(|link| link.leave_filters(self.pin.is_some()));
        self.links.send_replace(links);
    }

    /// Without a pin, ends enforcement and closes the spliced connections, and returns how many.
    pub fn stop(&mut self, current: &Current) -> Result<u64> {
        let Some(splices) = current.splices().filter(|_| self.pin.is_none()) else { return Ok(0) };
        let links: Vec<_> = self
            .links
            .send_replace(Vec::new())
            .iter()
            .map(|link| {
                link.leave_filters(true);
                link.as_pinned()
            })
            .collect();
        self.keep_splices(&current.generation());
        end(&links, Some(&splices))
    }

    /// Replaces any link of that name. One that is on the interface, under any name, is kept.
    pub fn reattach(
        &mut self,
        current: &Current,
        interface: &Interface,
        placement: Placement,
    ) -> Result<Mode> {
        let mut links = self.links().all();
        let kept = links.iter().position(|link| link.is_on(interface)).map(|at| links.remove(at));
        // What is left of it would stand in the way.
        let lost = links.extract_if(.., |link| link.interface.name == interface.name);
        let lost = lost.inspect(|link| link.leave_filters(true)).map(|link| link.as_pinned());
        let lost: Vec<_> = lost.collect();
        let is_new = lost.is_empty() && kept.is_none();
        end(&lost, None)?;
        let link = match kept {
            Some(link) => link.renamed(interface),
            None => Link::attach(&current.generation(), interface, placement)?,
        };
        let (mode, pinned) = (link.mode, link.as_pinned());
        links.push(link);
        Transaction::run(|transaction| match &self.pin {
            // Pinning them all for each of a thousand new interfaces would take minutes.
            Some(pin) if is_new => pin.add_link(&pinned, transaction),
            _ => self.pin_links(&links, transaction),
        })?;
        self.set_links(links);
        self.keep_splices(&current.generation());
        Ok(mode)
    }

    /// Moves the TC programs on the interface of that name to the front of their hooks.
    pub fn go_first(&mut self, current: &Current, name: &str) -> Result<()> {
        let mut links = self.links().all();
        let Some(link) = links.iter_mut().find(|link| link.interface.name == name) else {
            return Ok(());
        };
        // Even after a failure, the link may have changed in part.
        let (moved, pinned) = (link.go_first(&current.generation()), link.as_pinned());
        self.set_links(links);
        let pin = |pin: &Pin| Transaction::run(|transaction| pin.add_link(&pinned, transaction));
        self.pin.iter().try_for_each(pin).and(moved)
    }

    /// Ends enforcement on the interface of that name.
    pub fn forget(&mut self, current: &Current, name: &str) -> Result<()> {
        let (unwanted, links): (Vec<_>, _) =
            self.links().all().into_iter().partition(|link| link.interface.name == name);
        Transaction::run(|transaction| self.pin_links(&links, transaction))?;
        self.set_links(links);
        self.keep_splices(&current.generation());
        for link in unwanted {
            link.leave_filters(true);
            leave(&link.as_pinned(), &current.generation());
        }
        Ok(())
    }
}

/// It is unpinned already, so even after a failure it goes when nobody holds it open.
fn leave(link: &PinnedLink, generation: &Generation) {
    let name = &link.interface;
    match end(std::slice::from_ref(link), generation.splices.as_deref()) {
        Ok(0) => {}
        Ok(closed) => log::info!("closed {} on {name}", counted(closed, "spliced connection")),
        Err(error) => log::warn!("cannot detach from {name}: {error:#}"),
    }
}

/// Takes the interface's link out of `pinned`, if it has one that is still attached, under any name.
fn claim(
    pinned: &mut Vec<PinnedLink>,
    (interface, interfaces): (&Interface, &[Interface]),
    wanted: Mode,
) -> Result<Option<Link>> {
    let name = &interface.name;
    for (position, link) in pinned.iter().enumerate() {
        let (Some(index), mode) = (link.main.interface()?, link.mode) else { continue };
        if index != interface.index {
            let is_wanted = interfaces.iter().any(|other| other.index == index);
            ensure!(
                link.interface != *name || is_wanted,
                "it is attached to another interface that was named {name}"
            );
            continue;
        }
        ensure!(
            [Mode::Auto, mode].contains(&wanted),
            "it is on {name} in {mode} mode, and a mode cannot change without a gap"
        );
        return Ok(Some(Link::adopt(interface, pinned.swap_remove(position))));
    }
    Ok(None)
}
