//! The reports of `top`.

use std::time::Instant;

use anyhow::{Result, ensure};
use limiter_common::{
    counters::{List, Verdict},
    state::RuleId,
};
use limiter_policy::{
    ConfigError, KeyBy,
    text::{listed, quoted},
};

use super::{Responder, holder};
use crate::{
    daemon::control::{
        protocol::Ranking,
        reports::{HeavyKey, Host, Packets, RuleTotals, Top, TopByOpen},
    },
    datapath::{Names, list_name},
    features::traffic::Per,
};

const HOSTS_A_KEY: usize = 3;

impl Ranking {
    fn wants(&self, rule: &str) -> bool {
        self.rule.as_ref().is_none_or(|only| only == rule)
    }

    /// A row for what the rule or list `id` has counted, or `None` if that is not wanted.
    fn row(&self, names: &Names, id: RuleId, key: String, packets: Packets) -> Option<HeavyKey> {
        let list = List::with_id(id).filter(|_| self.rule.is_none());
        let rule = match list {
            Some(list) => list_name(list),
            None => &names.rule(id).filter(|rule| self.wants(&rule.name))?.name,
        };
        Some(HeavyKey {
            rule: rule.into(),
            list: list.is_some(),
            quic: id.is_for_quic(),
            key,
            packets,
            per_second: None,
            hosts: Vec::new(),
        })
    }
}

impl Responder {
    fn totals(&self, ranking: &Ranking) -> Result<Vec<RuleTotals>> {
        let (stats, policy) = (self.monitor.counters.stats()?, self.monitor.current.policy());
        if let Some(unknown) = ranking.rule.as_ref().filter(|name| stats.rule(name).is_none()) {
            let known = listed(stats.rules.iter().map(|rule| quoted(&rule.name)), "and");
            let cause = format!("there is no rule {}; the rules are {known}", quoted(unknown));
            return Err(ConfigError::new(cause).into());
        }
        let rules =
            stats.rules.iter().filter(|rule| ranking.wants(&rule.name)).map(|rule| RuleTotals {
                name: rule.name.clone(),
                passed: rule.packets(Verdict::Passed) + rule.packets(Verdict::Delayed),
                refused: rule.refused(),
                challenged: rule.handshakes.map(|_| rule.packets(Verdict::Challenged)),
                dry_run: policy.rules.iter().any(|same| same.name == rule.name && same.dry_run),
            });
        Ok(rules.collect())
    }

    pub(super) fn top(&self, ranking: &Ranking, is_by_passed: bool) -> Result<Top> {
        let (rules, stats) = (self.totals(ranking)?, self.monitor.counters.stats()?);
        let lists =
            [List::Deny, List::Ban].map(|list| (list_name(list).into(), stats.listed(list)));
        let lists = lists.into_iter().filter(|(_, packets)| *packets > 0 && ranking.rule.is_none());
        ensure!(
            !matches!(ranking.per, Per::Country | Per::Asn)
                || !self.monitor.current.policy().geo.is_empty(),
            ConfigError::new(
                "the agent knows no countries or AS numbers; set geo to a MaxMind DB file, and reload"
            )
        );
        let packets = if is_by_passed { Packets::Passed } else { Packets::Refused };
        let keys = match ranking.per {
            Per::Key => self.heaviest_keys(ranking, is_by_passed, packets)?,
            _ => self.busiest_senders(ranking, is_by_passed, packets),
        };
        Ok(Top { rules, lists: lists.collect(), keys })
    }

    fn heaviest_keys(
        &self,
        ranking: &Ranking,
        is_by_passed: bool,
        packets: fn(u64) -> Packets,
    ) -> Result<Vec<HeavyKey>> {
        let (traffic, names) = (&self.monitor.traffic, Names::new(&self.monitor.current));
        let keys =
            if is_by_passed { traffic.passed_keys() } else { self.monitor.counters.heaviest()? };
        let mut hosts = traffic.hosts(!is_by_passed, HOSTS_A_KEY);
        // Behind a header's key there is only a proxy, and a destination has its senders under `--per source`.
        hosts.retain(|key, _| {
            names
                .rule(key.rule)
                .is_none_or(|rule| !matches!(rule.key, KeyBy::Destination | KeyBy::Header))
        });
        let rows = keys.into_iter().filter_map(|(key, count)| {
            // A host's count is an estimate, and a refused key's is not.
            let host =
                |(address, own): (_, u64)| Host { address, packets: packets(own.min(count)) };
            let hosts = hosts.remove(&key).unwrap_or_default().into_iter().map(host).collect();
            Some(HeavyKey {
                hosts,
                ..ranking.row(&names, key.rule, names.label(&key), packets(count))?
            })
        });
        Ok(rows.take(ranking.keys).collect())
    }

    fn busiest_senders(
        &self,
        ranking: &Ranking,
        is_by_passed: bool,
        packets: fn(u64) -> Packets,
    ) -> Vec<HeavyKey> {
        let senders = self.monitor.traffic.senders(ranking.per, !is_by_passed);
        let (names, now) = (Names::new(&self.monitor.current), Instant::now());
        let rows = senders.into_iter().filter_map(|((id, sender), count)| {
            let per_second = Some((count.rate(now) * 10.0).round() / 10.0);
            Some(HeavyKey {
                per_second,
                ..ranking.row(&names, id, sender.to_string(), packets(count.packets))?
            })
        });
        rows.take(ranking.keys).collect()
    }

    pub(super) fn top_by_open(&self, ranking: &Ranking) -> Result<TopByOpen> {
        let (rules, limits) = (self.totals(ranking)?, &self.monitor.conn_limits);
        let mut holdings = limits.holdings()?;
        holdings.extend(self.holders.without_limit(limits, &self.monitor.current.policy())?);
        holdings.retain(|holding| ranking.wants(&holding.rule));
        holdings.sort_by(|a, b| (b.open, &a.key, &a.rule).cmp(&(a.open, &b.key, &b.rule)));
        Ok(TopByOpen { rules, keys: holdings.into_iter().take(ranking.keys).map(holder).collect() })
    }
}
