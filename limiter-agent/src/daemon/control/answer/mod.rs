//! What the agent does for each request.

mod bans;
pub(super) mod lists;
mod top;

use std::{
    net::IpAddr,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::{Context, Result};
use ipnet::IpNet;
use limiter_common::counters::{List, Verdict};
use limiter_policy::{Challenge, text::counted};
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
        bans::{Bans, ListKind},
        conn_limit::{Holding, Standing, holders::Holders},
        events::{Event, Stream},
    },
    host::panics::Critical,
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
                to_value(lists::page(self.bans.lock()?.page(kind, after, PAGE)))
            }
            Request::Penalties => to_value(self.penalties()?),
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
            keys_max: self.monitor.max_keys,
            reload_ok: self.monitor.reload_ok.load(Relaxed),
            misplaced: self.monitor.auditor.misses(),
            redis: self.monitor.redis(),
        })
    }

    fn explain(&self, address: IpAddr) -> Result<Explanation> {
        let (policy, lists) = (self.monitor.current.policy(), self.lists_covering(address)?);
        let holding = |list: &[IpNet]| {
            list.iter().copied().filter(|prefix| prefix.contains(&address)).collect()
        };
        let buckets = self.buckets.levels(address)?.into_iter().map(|level| BucketStatus {
            rule: level.rule,
            key: level.key,
            tokens: level.available,
            capacity: level.capacity,
            seconds_to_full: level.full_in.as_secs_f64(),
            seconds_to_token: level.wait.as_secs_f64(),
            dry_run: level.dry_run,
            penalty_seconds_left: level.penalty_left.as_secs_f64(),
        });
        let splices = self.monitor.current.splices();
        let proven_for =
            splices.map(|splices| splices.proven_for(address)).transpose()?.unwrap_or_default();
        let challengers = policy
            .rules
            .iter()
            .filter(|rule| rule.challenges() && policy.covers_source(rule, address));
        let challenges = challengers.map(|rule| ChallengeStatus {
            rule: rule.name.clone(),
            always: rule.challenge == Some(Challenge::Always),
            proven_seconds_left: proven_for.as_secs_f64(),
        });
        Ok(Explanation {
            address,
            challenges: challenges.collect(),
            allow: holding(&policy.allow),
            deny: holding(&policy.deny),
            groups: policy
                .groups
                .iter()
                .filter(|group| group.contains(address))
                .map(|group| group.name.clone())
                .collect(),
            lists,
            buckets: buckets.collect(),
            open: self.monitor.conn_limits.holdings_of(address)?.into_iter().map(holder).collect(),
            dry_run: policy.dry_run,
        })
    }

    fn lists_covering(&self, address: IpAddr) -> Result<Lists> {
        let bans = self.bans.lock()?;
        let covering = |kind| bans.covering(kind, address.into()).map(lists::entry).collect();
        Ok(Lists { bans: covering(ListKind::Ban), allowances: covering(ListKind::Allowance) })
    }

    fn refill(&self, address: IpAddr) -> Result<Done> {
        let refilled = self.buckets.refill(address)?;
        if let Some(fleet) = &self.monitor.fleet {
            fleet
                .refill(&refilled)
                .context("refilled on this node alone; run it again when Redis is up")?;
        }
        let message = format!("refilled {} of {address}", counted(refilled.len() as u64, "bucket"));
        let event = Event { prefixes: vec![address.into()], ..Event::new("refill", &message) };
        self.monitor.events.add(Stream::Bans, event);
        Ok(done(message))
    }

    fn reload(&self, mut session: Option<Session>, forces: bool) -> Result<Done> {
        if let Some(Session { client, .. }) = session {
            // No rule can cut off a client that has a permanent allowance.
            let allowances = self.lists_covering(client)?.allowances;
            session.take_if(|_| allowances.iter().any(|entry| entry.seconds_left.is_none()));
        }
        let caller = Caller { session, forces };
        let Reloaded { lists, warnings } = self.enforcer.lock()?.reload(caller)?;
        let rules = counted(self.monitor.current.policy().rules.len() as u64, "rule");
        Ok(Done { message: format!("reloaded {rules}"), lists, warnings, ..Done::default() })
    }
}

fn holder(Holding { rule, key, open, max_open }: Holding) -> Holder {
    Holder { rule, key, open, max_open }
}

fn done(message: String) -> Done {
    log::info!("{message}");
    Done { message, ..Done::default() }
}
