//! What the agent does for each request.

mod address;
mod bans;
pub(super) mod lists;
mod regulars;
mod top;

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::Result;
use limiter_common::counters::{List, Verdict};
use limiter_policy::ConfigError;
use serde_json::{Value, to_value};

use super::{protocol::Request, reports::*};
use crate::{
    daemon::{
        enforcer::{Caller, Enforcer, Reloaded},
        monitor::Monitor,
    },
    datapath::{Buckets, list_name, verdict_name},
    diagnose::audit::Session,
    features::{
        bans::{Bans, lock},
        conn_limit::{Holding, Standing, holders::Holders},
    },
    host::{disk, panics::Critical},
};

/// Prefixes in one page of a list.
const PAGE: usize = 4096;

/// The handles that requests go to.
pub struct Responder {
    pub monitor: Monitor,
    pub buckets: Buckets,
    pub bans: Arc<Critical<Bans>>,
    pub enforcer: Arc<Critical<Enforcer>>,
    pub holders: Holders,
    pub state_dir: PathBuf,
}

impl Responder {
    pub fn answer(&self, request: Request) -> Result<Value> {
        Ok(match request {
            Request::Status => to_value(self.status()?),
            Request::Top(ranking) => to_value(self.top(&ranking, false)?),
            Request::TopByPassed(ranking) => to_value(self.top(&ranking, true)?),
            Request::TopByOpen(ranking) => to_value(self.top_by_open(&ranking)?),
            Request::Explain(address) => to_value(self.explain(address)?),
            Request::Refill(address) => to_value(self.refill(address)?),
            Request::Addition(addition) => to_value(self.add(&addition)?),
            Request::Withdrawal(withdrawal) => to_value(self.remove(&withdrawal)?),
            Request::Page { kind, after } => {
                to_value(lists::page(lock(&self.bans)?.page(kind, after, PAGE)))
            }
            Request::Prefixes(origins) => {
                let found = self
                    .monitor
                    .current
                    .policy()
                    .geo
                    .prefixes(origins)
                    .map_err(ConfigError::new)?;
                to_value(Vec::from_iter(found.into_values().flatten()))
            }
            Request::Penalties => to_value(self.penalties()?),
            Request::Regulars { rule } => to_value(self.regulars(rule.as_deref())?),
            Request::Forget { rule, prefixes } => to_value(self.forget(rule.as_deref(), prefixes)?),
            Request::StateDir => to_value(std::path::absolute(&self.state_dir)?),
            Request::Reload { session, forces } => to_value(self.reload(session, forces)?),
        }?)
    }

    fn status(&self) -> Result<Status> {
        let (stats, policy) = (self.monitor.counters.stats()?, self.monitor.current.policy());
        let rules = policy.rules.iter().filter_map(|rule| {
            let counts = stats.rule(&rule.name)?;
            let by_verdict = |count: &dyn Fn(Verdict) -> u64| {
                counts
                    .verdicts()
                    .map(|verdict| (verdict_name(verdict).into(), count(verdict)))
                    .collect()
            };
            Some(RuleStatus {
                name: rule.name.clone(),
                description: policy.describe(rule),
                packets: by_verdict(&|verdict| counts.packets(verdict)),
                bytes: by_verdict(&|verdict| counts.traffic(verdict).bytes),
                handshakes: counts.handshakes,
                max_open: self
                    .monitor
                    .conn_limits
                    .standing(rule)
                    .map(|Standing { open, blind }| ConnLimitStatus { open, blind }),
            })
        });
        Ok(Status {
            version: env!("CARGO_PKG_VERSION").into(),
            interfaces: self.monitor.interfaces(),
            rules: rules.collect(),
            seen_packets: stats.totals.seen,
            list_packets: List::ALL.map(|list| (list_name(list).into(), stats.listed(list))).into(),
            exceptions: stats.exceptions().map(|(kind, count)| (kind.into(), count)).into(),
            failures: self
                .monitor
                .failures(&stats)
                .into_iter()
                .map(|(cause, count)| (cause.into(), count))
                .collect(),
            keys: stats.keys,
            splices: self.monitor.splices.get().open,
            keys_max: stats.keys_max,
            reload_ok: self.monitor.reload_ok.load(Relaxed),
            misplaced: self.monitor.auditor.misses(),
            disk_stalled_seconds: disk::stalled_for().map(|waited| waited.as_secs_f64()),
            redis: self.monitor.redis(),
        })
    }

    fn reload(&self, mut session: Option<Session>, forces: bool) -> Result<Done> {
        if let Some(Session { client, .. }) = session {
            // No rule can cut off a client that has a permanent allowance.
            let allowances =
                self.lists_covering(client).map(|it| it.allowances).unwrap_or_default();
            session.take_if(|_| allowances.iter().any(|entry| entry.seconds_left.is_none()));
        }
        let caller = Caller { session, forces };
        let Reloaded { message, lists, warnings } = self.enforcer.lock()?.reload(caller)?;
        Ok(Done { message, lists, warnings, ..Done::default() })
    }
}

fn holder(Holding { rule, key, open, max_open }: Holding) -> Holder {
    Holder { rule, key, open, max_open }
}

fn done(message: String) -> Done {
    log::info!("{message}");
    Done { message, ..Done::default() }
}
