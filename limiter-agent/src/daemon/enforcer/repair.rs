//! Following the interfaces as they come and go.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use limiter_policy::{Policy, text::Printable};

use super::Enforcer;
use crate::{
    datapath::Link,
    host::interfaces::{Interface, is_pattern, receivers, select},
};

/// No interface has a space in its name.
const TAP: &str = "the TAP";
const REPLIES: &str = "the replies";
const ALL: &str = "all interfaces";

impl Enforcer {
    /// Due several times a second. Returns how long it took to see what there is to do.
    pub fn repair(&mut self) -> Duration {
        let tap = self.releaser.as_ref().and_then(|releaser| releaser.repair().err());
        self.complain(
            TAP,
            tap.map(|error| format!("leaky buckets cannot delay packets: {error:#}")),
        );
        let started = Instant::now();
        let (selection, links) = (select(&self.settings.interfaces), self.monitor.links.all());
        let attached = links.iter().filter(|link| link.is_attached());
        let protected: BTreeSet<_> = attached.map(|link| &link.interface.name).collect();
        let due = selection.iter().flatten().filter(|(name, _)| !protected.contains(name));
        let due: Vec<_> = due.map(|(name, _)| name.clone()).collect();
        let rivals = self.find_rivals();
        let present: Vec<_> =
            selection.iter().flatten().filter_map(|(_, it)| it.as_ref().ok()?.clone()).collect();
        let unlisted = self.tell_receivers(&self.rules.policy(), &present).err();
        let took = started.elapsed();
        // In this order, because `detach` removes the layout before the links.
        if self.monitor.links.were_detached() || self.settings.interfaces.is_empty() {
            return took;
        }
        self.overtake(rivals);
        self.complain(
            REPLIES,
            unlisted.map(|error| format!("the rules may answer the wrong frames: {error:#}")),
        );
        let failure = selection.as_ref().err();
        self.complain(
            ALL,
            failure.map(|error| format!("new interfaces go unprotected: {error:#}")),
        );
        let Ok(selection) = selection else { return took };

        let mut awaited = Vec::new();
        for name in due {
            let complaint = match &selection[&name] {
                Ok(Some(interface)) => {
                    self.protect(interface, &links).err().map(|it| format!("{it:#}"))
                }
                Ok(None) if links.iter().any(|link| link.interface.name == name) => {
                    Some("it has gone".into())
                }
                Ok(None) if is_pattern(&name) => {
                    Some("no interface matches yet; waiting for one".into())
                }
                Ok(None) => Some("there is no such interface yet; waiting for it".into()),
                Err(error) => Some(format!("{error:#}")),
            };
            awaited.extend(complaint.is_some().then(|| name.clone()));
            self.complain(
                &name,
                complaint.map(|why| format!("{} is not protected: {why}", Printable(&name))),
            );
        }
        self.complaints
            .retain(|name, _| awaited.contains(name) || [TAP, REPLIES, ALL].contains(&&**name));
        self.monitor.await_interfaces(&awaited, self.settings.mode);

        let before = self.monitor.links.all();
        for name in
            before.iter().map(|link| &link.interface.name).filter(|&it| !selection.contains_key(it))
        {
            if let Err(error) = self.attachment.forget(&self.monitor.current, name) {
                log::debug!("cannot let go of {}: {error:#}", Printable(name));
            }
        }
        self.note_changes(&before);
        self.tell_conn_limits();
        took
    }

    fn protect(&mut self, interface: &Interface, known: &[Link]) -> anyhow::Result<()> {
        let placement = self.placement();
        let mode = self.attachment.reattach(&self.monitor.current, interface, placement)?;
        let again = if known.iter().any(|link| link.interface.name == interface.name) {
            " again"
        } else {
            ""
        };
        let news = format!("{} is protected{again}, in {mode} mode", Printable(&interface.name));
        self.monitor.events.inform("attached", news);

        Ok(())
    }

    /// Logs it, unless it is the last thing that was logged about `part`.
    fn complain(&mut self, part: &str, complaint: Option<String>) {
        let Some(complaint) = complaint else { return drop(self.complaints.remove(part)) };
        if self.complaints.insert(part.to_owned(), complaint.clone()).as_ref() != Some(&complaint) {
            self.monitor.events.warn(
                if [TAP, REPLIES].contains(&part) { "pressure" } else { "detached" },
                complaint,
            );
        }
    }

    /// Tells the kernel which frames it may answer on `interfaces`, if `policy` answers any.
    pub(super) fn tell_receivers(
        &mut self,
        policy: &Policy,
        interfaces: &[Interface],
    ) -> anyhow::Result<()> {
        if policy.replies() && !interfaces.is_empty() {
            self.rules.set_receivers(&receivers(interfaces)?)?;
        }
        Ok(())
    }

    pub(super) fn tell_conn_limits(&self) {
        let links = self.monitor.links.all().into_iter().filter(|link| link.is_on(&link.interface));
        self.monitor.conn_limits.protect(links.map(|link| link.interface.name).collect());
    }

    /// Logs the interfaces that have come and gone since the links were as `before`.
    pub(super) fn note_changes(&self, before: &[Link]) {
        let (now, events) = (self.monitor.links.all(), &self.monitor.events);
        let is_in = |links: &[Link], link: &Link| {
            links.iter().any(|it| it.interface.name == link.interface.name)
        };
        for link in now.iter().filter(|link| !is_in(before, link)) {
            let name = Printable(&link.interface.name);
            events.inform("attached", format!("{name} is protected, in {} mode", link.mode));
        }
        for link in before.iter().filter(|link| !is_in(&now, link)) {
            let name = Printable(&link.interface.name);
            events.inform("detached", format!("{name} is no longer among the interfaces"));
        }
    }
}
