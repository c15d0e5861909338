//! Getting back to the front of a TC hook when another program has gone ahead, and saying when that fails.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use limiter_policy::text::Printable;

use super::Enforcer;
use crate::{
    datapath::Rival,
    host::{interfaces::Direction, siblings::Siblings},
};

/// A program that overtakes ours this often within [`MEMORY`] is doing as we do, and we cannot stay first.
const MOST_OVERTAKINGS: usize = 3;
const MEMORY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Precedence {
    siblings: Siblings,
    /// By interface: when it was overtaken lately, and by what.
    recent: BTreeMap<String, Vec<(Instant, Rival)>>,
}

impl Enforcer {
    /// Finds each interface on which another program runs before ours.
    pub(super) fn find_rivals(&mut self) -> Vec<(String, Rival)> {
        let (links, siblings) = (self.monitor.links.all(), &mut self.precedence.siblings);
        let own = links.iter().flat_map(|link| Direction::BOTH.map(|it| link.tcx_programs(it)));
        siblings.announce(&Vec::from_iter(own.flatten().flatten()));
        // An interface that cannot be asked has gone, which the repair reports.
        let rivals = links.into_iter().filter_map(|link| {
            let rival = link.rival(|program| siblings.owns(program)).ok()??;
            Some((link.interface.name, rival))
        });
        rivals.collect()
    }

    pub(super) fn overtake(&mut self, rivals: Vec<(String, Rival)>) {
        let mut troubles = BTreeMap::new();
        for (name, rival) in &rivals {
            if let Err(error) = self.attachment.go_first(&self.monitor.current, name) {
                troubles.insert(
                    name.clone(),
                    format!("{rival}, and the limiter cannot go first: {error:#}"),
                );
            }
        }
        let unmoved = if rivals.is_empty() { Vec::new() } else { self.find_rivals() };
        for (name, rival) in unmoved {
            troubles
                .entry(name)
                .or_insert_with(|| format!("{rival}, and the limiter cannot go first"));
        }
        let recent = &mut self.precedence.recent;
        for (name, rival) in rivals.into_iter().filter(|(name, _)| !troubles.contains_key(name)) {
            if !recent.contains_key(&name) {
                let news =
                    format!("{}: {rival}, so the limiter has gone first again", Printable(&name));
                self.monitor.events.warn("overtaken", news);
            }
            recent.entry(name).or_default().push((Instant::now(), rival));
        }
        recent.retain(|name, times| {
            times.retain(|(at, _)| at.elapsed() < MEMORY);
            if let Some((_, rival)) = times.last().filter(|_| times.len() >= MOST_OVERTAKINGS) {
                troubles.entry(name.clone()).or_insert_with(|| format!("{rival} again and again"));
            }
            !times.is_empty()
        });
        let known = self.monitor.overtaken.lock().clone();
        for (name, why) in troubles.iter().filter(|(name, _)| !known.contains_key(*name)) {
            self.monitor
                .events
                .warn("detached", format!("{} is not protected: {why}", Printable(name)));
        }
        for name in known.keys().filter(|name| !troubles.contains_key(*name)) {
            self.monitor.events.inform(
                "attached",
                format!("no other program runs before the limiter on {} any more", Printable(name)),
            );
        }
        *self.monitor.overtaken.lock() = troubles;
    }
}
