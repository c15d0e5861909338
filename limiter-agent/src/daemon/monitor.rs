//! All that can be read of a running agent, for commands, metrics and the log.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::Result;
use limiter_common::counters::Failure;
use limiter_policy::Mode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    datapath::{Counters, Current, Links, Stats, failure_name},
    diagnose::{
        audit::{Auditor, Host},
        doctor,
    },
    features::{
        challenge::SpliceTotals,
        conn_limit::ConnLimits,
        events::Log,
        fleet::{Fleet, Health},
        regulars::Regulars,
        traffic::Traffic,
    },
    host::logging,
};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct InterfaceStatus {
    pub name: String,
    pub mode: String,
    pub attached: bool,
    /// Which other program runs before the limiter there. `attached` is then false.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overtaken: Option<String>,
}

/// Nothing here waits for a reload.
#[derive(Clone)]
pub struct Monitor {
    pub counters: Counters,
    pub current: Current,
    pub links: Links,
    pub conn_limits: Arc<ConnLimits>,
    pub regulars: Arc<Regulars>,
    pub events: Log,
    pub fleet: Option<Fleet>,
    pub traffic: Arc<Traffic>,
    pub reload_ok: Arc<AtomicBool>,
    /// Delayed packets that the kernel would not take back.
    pub held_lost: Arc<AtomicU64>,
    pub splices: SpliceTotals,
    /// Names and patterns that are wanted, and are not protected.
    pub awaited: Arc<Mutex<Vec<InterfaceStatus>>>,
    /// By interface: the other program that the limiter cannot get ahead of.
    pub overtaken: Arc<Mutex<BTreeMap<String, String>>>,
    pub auditor: Arc<Auditor>,
}

impl Monitor {
    /// As they are at this moment.
    pub fn interfaces(&self) -> Vec<InterfaceStatus> {
        let overtaken = self.overtaken.lock().clone();
        let links = self.links.all().into_iter().map(|link| InterfaceStatus {
            attached: link.is_attached() && !overtaken.contains_key(&link.interface.name),
            overtaken: overtaken.get(&link.interface.name).cloned(),
            mode: link.mode.to_string(),
            name: link.interface.name,
        });
        let mut all: Vec<_> = links.collect();
        for awaited in self.awaited.lock().iter() {
            if all.iter().all(|known| known.name != awaited.name) {
                all.push(awaited.clone());
            }
        }
        all
    }

    /// `mode` is the one that the agent was given.
    pub fn await_interfaces(&self, names: &[String], mode: Mode) {
        let status = |name: &String| InterfaceStatus {
            name: name.clone(),
            mode: mode.to_string(),
            attached: false,
            overtaken: None,
        };
        *self.awaited.lock() = names.iter().map(status).collect();
    }

    pub fn host(&self) -> Result<Host> {
        Host::read(self.links.all().iter().map(|link| (&link.interface, link.mode)))
    }

    /// About the modes in which the interfaces are attached.
    pub fn cautions(&self) -> Vec<String> {
        let (links, policy) = (self.links.all(), self.current.policy());
        links
            .iter()
            .flat_map(|link| doctor::cautions(&link.interface, link.mode, &policy))
            .collect()
    }

    /// Logs those that are new, and returns them all.
    pub fn look_for_misses(&self, host: &Host) -> Vec<String> {
        let stats = self.counters.stats().ok();
        self.auditor.examine(host, || self.current.policy(), stats.as_ref(), &self.events)
    }

    /// `None` if no Redis is set.
    pub fn redis(&self) -> Option<Health> {
        self.fleet.as_ref().map(Fleet::health)
    }

    /// What the kernel and the agent could not do, by cause.
    pub fn failures(&self, stats: &Stats) -> Vec<(&'static str, u64)> {
        let kernel = Failure::ALL.map(|failure| (failure_name(failure), stats.failures(failure)));
        let agent = [
            ("refused_overflow", stats.refused_overflow),
            ("held_lost", self.held_lost.load(Relaxed)),
            ("not_learned", self.redis().map_or(0, |redis| redis.not_learned)),
            ("log_lost", logging::lost()),
            ("event_lost", self.events.lost()),
            ("splice_unanswered", self.splices.get().unanswered),
            ("splice_rewrite", self.splices.get().not_rewritten),
        ];
        kernel.into_iter().chain(agent).collect()
    }
}
