//! What a running agent knows of the rules and interfaces that miss their traffic.

use std::sync::Arc;

use limiter_common::counters::Opening;
use limiter_policy::{Policy, UNREADABLE, text::quoted};
use parking_lot::Mutex;

use super::{bypass::Bypass, host::Host, lockout, place};
use crate::{
    datapath::{RuleStats, Stats},
    features::events::Log,
};

const MOST_WARNINGS: usize = 1000;

#[derive(Default)]
pub struct Auditor {
    /// Held for all of an examination, so that they take turns.
    bypass: Mutex<Bypass>,
    misses: Mutex<Vec<String>>,
    /// The warnings that have been logged since the last reload.
    said: Mutex<Vec<String>>,
    /// As they were when `deny`, which may be long, was last held against them.
    needs: Mutex<Vec<lockout::Need>>,
}

impl Auditor {
    pub fn note_said(&self, warnings: &[String]) {
        *self.said.lock() = warnings.to_vec();
    }

    /// Logs what the host's changes have made true, among its own warnings and `others`.
    pub fn warn_of_changes(&self, host: &Host, policy: &Policy, others: Vec<String>) {
        let (mut warnings, needs) = (place::cautions(host, policy), lockout::needs(host));
        if std::mem::replace(&mut *self.needs.lock(), needs.clone()) != needs {
            warnings.extend(lockout::warnings(host, policy, None));
        }
        let mut said = self.said.lock();
        for warning in warnings.into_iter().chain(others) {
            if said.len() < MOST_WARNINGS && !said.contains(&warning) {
                log::warn!("{warning}");
                said.push(warning);
            }
        }
    }

    /// As of the last examination.
    pub fn misses(&self) -> Vec<String> {
        self.misses.lock().clone()
    }

    /// Logs those that are new, and returns them all.
    pub fn examine(
        &self,
        host: &Host,
        in_force: impl FnOnce() -> Arc<Policy>,
        stats: Option<&Stats>,
        events: &Log,
    ) -> Vec<String> {
        let mut bypass = self.bypass.lock();
        let mut misses = place::misses(host, &in_force());
        misses.extend(stats.and_then(|stats| bypass.check(host, stats.totals.seen)));
        misses.extend(stats.iter().flat_map(|stats| &stats.rules).filter_map(unreadable));
        let known = self.misses();
        for miss in misses.iter().filter(|miss| !known.contains(miss)) {
            events.warn("misplaced", miss.clone());
        }
        // Last, so that whatever `status` shows is in the log already.
        self.misses.lock().clone_from(&misses);
        misses
    }
}

/// Says so if most clients of a rule that counts requests speak something else than plain HTTP/1.
fn unreadable(rule: &RuleStats) -> Option<String> {
    /// A scanner's stray handshake or two says nothing.
    const FEWEST: u64 = 3;
    let [readable, others] =
        [Opening::Readable, Opening::Unreadable].map(|it| rule.openings[it as usize]);
    (others >= FEWEST && others > readable).then(|| {
        format!("rule {}: its clients speak TLS or HTTP/2, {UNREADABLE}", quoted(&rule.name))
    })
}
