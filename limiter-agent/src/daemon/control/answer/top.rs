//! The reports of `top`.

use anyhow::Result;
use limiter_common::counters::Verdict;
use limiter_common::heavy::HeavyTable;
use limiter_policy::{
    ConfigError,
    text::{listed, quoted},
};

use super::{Responder, holder};
use crate::daemon::control::{
    protocol::Ranking,
    reports::{HeavyKey, Host, Packets, RuleTotals, Top, TopByOpen},
};

const HOSTS_A_KEY: usize = 3;

impl Ranking {
    fn wants(&self, rule: &str) -> bool {
        self.rule.as_ref().is_none_or(|only| only == rule)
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
        let (rules, counters) = (self.totals(ranking)?, &self.monitor.counters);
        let (tables, packets): (_, fn(u64) -> Packets) = match is_by_passed {
            true => ([HeavyTable::Passed, HeavyTable::PassedHosts], Packets::Passed),
            false => ([HeavyTable::Refused, HeavyTable::RefusedHosts], Packets::Refused),
        };
        let (heaviest, mut hosts) =
            (counters.heaviest(tables[0])?, counters.heaviest(tables[1])?.by_key(HOSTS_A_KEY));
        let keys = heaviest.keys.iter().filter_map(|(key, count)| {
            let rule = heaviest.rule(key).filter(|rule| ranking.wants(&rule.name))?;
            let hosts = hosts.remove(key).unwrap_or_default().into_iter();
            // Its count is an estimate, and the key's is not.
            let hosts =
                hosts.map(|(address, own)| Host { address, packets: packets(own.min(*count)) });
            let (key, rule) = (heaviest.label(rule, key), rule.name.clone());
            Some(HeavyKey { rule, key, packets: packets(*count), hosts: hosts.collect() })
        });
        Ok(Top { rules, keys: keys.take(ranking.keys).collect() })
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
