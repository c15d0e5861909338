//! Putting the datapath on interfaces, and taking it over from an earlier agent.

use std::{os::fd::AsFd, sync::Arc};

use anyhow::{Context, Result, ensure};

use super::{
    Datapath, Link, handover,
    pin::{Pin, PinnedLink},
    sys, wait_for_running_programs,
};
use crate::{interfaces::Interface, policy::Mode};

pub(super) fn cannot_adopt(pin: &Pin) -> String {
    let folder = pin.folder().display();
    format!(
        "cannot adopt {folder}, so it is left in force (`limiter-agent detach --pin {folder}` ends it)"
    )
}

impl Datapath {
    /// If this fails, whatever was enforcing before still is.
    pub fn start(&self, interfaces: &[Interface], mode: Mode) -> Result<()> {
        let generation = self.generation();
        let attach = |interface| Link::attach(&generation, interface, mode).map(Arc::new);
        let Some(pin) = &self.pin else {
            let links = interfaces.iter().map(attach).collect::<Result<_>>()?;
            self.live().links = links;
            return Ok(());
        };

        let (mut pinned, mut adopted, mut fresh) = (pin.links()?, Vec::new(), Vec::new());
        for interface in interfaces {
            match adopt(&mut pinned, interface, mode).with_context(|| cannot_adopt(pin))? {
                Some(link) => adopted.push(link.program(&generation).map(|_| Arc::new(link))?),
                None => fresh.push(attach(interface)?),
            }
        }
        let legacy = self.legacy.lock().unwrap().take();
        if legacy.is_none() {
            pin.keep_maps(&self.tables.buckets)?;
        }
        pin.keep_roster(&generation.roster)?;
        adopted.iter().try_for_each(|link| link.switch_to(&generation))?;
        for link in pinned {
            log::info!(
                "ending what was pinned on {}, which is gone or no longer named",
                link.interface
            );
            link.remove()?;
        }
        fresh.iter().try_for_each(|link| pin.keep_link(link))?;
        adopted.iter().try_for_each(|link| pin.keep_requests(link))?;
        self.live().links = [adopted, fresh].concat();

        let Some(legacy) = legacy else { return Ok(()) };
        log::info!("adopted the buckets in {}", pin.folder().display());
        wait_for_running_programs();
        if let Some(former) = self.tables.end_migration() {
            let (buckets, roster) = (&self.tables.buckets, &generation.roster);
            handover::migrate(&former, buckets, &legacy.roster, roster, self.now())?;
            pin.keep_maps(&self.tables.buckets)?;
            // Only a new generation lets go of the former table.
            self.reload(generation.policy.clone())?;
        }
        self.hand_over(&legacy.roster, &generation.roster)
    }

    /// Replaces any link to an interface of that name.
    pub fn attach(&self, interface: &Interface, mode: Mode) -> Result<Mode> {
        let _changing = self.changing.lock().unwrap();
        for old in self.links().iter().filter(|link| link.interface.name == interface.name) {
            self.pin.iter().try_for_each(|pin| pin.forget_link(old))?;
            sys::detach_link(old.descriptor.as_fd())?;
            old.stop_reading_requests()?;
        }
        let link = Arc::new(Link::attach(&self.generation(), interface, mode)?);
        self.pin.iter().try_for_each(|pin| pin.keep_link(&link))?;
        let mut live = self.live();
        live.links.retain(|old| old.interface.name != interface.name);
        live.links.push(link.clone());
        live.links.sort_by(|a, b| a.interface.name.cmp(&b.interface.name));
        Ok(link.mode)
    }

    /// True once `detach` has ended this agent's pinned enforcement.
    pub fn was_detached(&self) -> bool {
        self.pin.as_ref().is_some_and(|pin| !pin.stands())
    }
}

/// Takes the interface's link out of `pinned`, if it has one that is still attached.
fn adopt(
    pinned: &mut Vec<PinnedLink>,
    interface: &Interface,
    wanted: Mode,
) -> Result<Option<Link>> {
    let name = &interface.name;
    let index = |link: &PinnedLink| sys::link_interface(link.descriptor.as_fd()).unwrap_or(0);
    let Some(found) = pinned.iter().position(|link| link.interface == *name && index(link) != 0)
    else {
        return Ok(None);
    };
    let link = pinned.swap_remove(found);
    ensure!(
        index(&link) == interface.index,
        "it is attached to another interface that was named {name}"
    );
    let mode = link.mode;
    ensure!(
        [Mode::Auto, mode].contains(&wanted),
        "it is on {name} in {mode} mode, and a mode cannot change without a gap"
    );
    Ok(Some(Link {
        interface: interface.clone(),
        mode,
        descriptor: link.descriptor,
        requests: link.requests.into(),
    }))
}
