//! The requests about one address: `explain` and `refill`.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use limiter_policy::{
    Challenge, KeyBy, Location, Policy,
    text::{self, counted, quoted},
};

use super::{Responder, done, holder, lists};
use crate::{
    daemon::control::reports::{
        BlockStatus, BucketStatus, ChallengeStatus, Done, Explanation, Lists,
    },
    features::{
        bans::{self, ListKind},
        events::{Event, Stream},
    },
};

impl Responder {
    pub(super) fn explain(&self, named: IpNet) -> Result<Explanation> {
        let address = named.addr();
        let (policy, lists) = (self.monitor.current.policy(), self.lists_covering(address)?);
        let holding = |list: &[IpNet]| {
            list.iter().copied().filter(|prefix| prefix.contains(&address)).collect()
        };
        let levels = self.buckets.levels(address)?.into_iter().map(|level| {
            let rule =
                policy.rules.iter().find(|rule| rule.name == level.rule && rule.prefer.is_some());
            (
                rule.map(|rule| {
                    policy.prefers(rule, address) || self.monitor.regulars.has(rule, address)
                }),
                level,
            )
        });
        let buckets = levels.map(|(preferred, level)| BucketStatus {
            preferred,
            rule: level.rule,
            key: level.key,
            quic: level.is_for_quic,
            tokens: level.available,
            capacity: level.capacity,
            seconds_to_full: level.full_in.as_secs_f64(),
            seconds_to_token: level
                .wait
                .max(level.network.map(|(_, wait)| wait).unwrap_or_default())
                .max(
                    level
                        .wait_unless_preferred
                        .filter(|_| preferred == Some(false))
                        .unwrap_or_default(),
                )
                .as_secs_f64(),
            over_network: level
                .network
                .filter(|(_, wait)| *wait > level.wait)
                .map(|(network, _)| network),
            dry_run: level.dry_run,
            over_new_key_rate: level.is_over_new_key_rate,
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
        let blockers = policy
            .rules
            .iter()
            .filter(|rule| rule.block.is_some() && policy.covers_source(rule, address));
        let blocks = blockers.map(|rule| BlockStatus {
            rule: rule.name.clone(),
            traffic: format!("{} {}", rule.unit(), policy.scope(rule)),
            is_general: rule.from.is_none()
                && (rule.picks_packets() || !rule.protocols.have_ports()),
            dry_run: rule.dry_run,
        });
        let Location { country, asn } = policy.geo.locate(address);
        Ok(Explanation {
            address,
            country: country.map(|country| country.to_string()),
            asn,
            blocks: blocks.collect(),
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
            warnings: keys_within(&policy, named),
        })
    }

    pub(super) fn lists_covering(&self, address: IpAddr) -> Result<Lists> {
        let bans = bans::lock(&self.bans)?;
        let covering = |kind| bans.covering(kind, address.into()).map(lists::entry).collect();
        Ok(Lists { bans: covering(ListKind::Ban), allowances: covering(ListKind::Allowance) })
    }

    pub(super) fn refill(&self, named: IpNet) -> Result<Done> {
        let address = named.addr();
        let refilled = self.buckets.refill(address)?;
        if let Some(fleet) = &self.monitor.fleet {
            fleet
                .refill(&refilled)
                .context("refilled on this node alone; run it again when Redis is up")?;
        }
        let message = format!("refilled {} of {address}", counted(refilled.len() as u64, "bucket"));
        let event = Event { prefixes: vec![address.into()], ..Event::new("refill", &message) };
        self.monitor.events.add(Stream::Bans, event);
        Ok(Done { warnings: keys_within(&self.monitor.current.policy(), named), ..done(message) })
    }
}

/// A warning for each rule that splits `named` into several keys, since only the first was looked at.
fn keys_within(policy: &Policy, named: IpNet) -> Vec<String> {
    let by_address = policy.rules.iter().filter(|rule| match rule.key {
        KeyBy::Source | KeyBy::Destination | KeyBy::Header => true,
        KeyBy::Group | KeyBy::All => false,
    });
    let warnings = by_address.filter_map(|rule| {
        let length = Some(rule.key_length(named.addr())).filter(|&it| it > named.prefix_len())?;
        let (rule, first) =
            (quoted(&rule.name), text::prefix(&IpNet::new(named.addr(), length).ok()?));
        Some(format!(
            "rule {rule} has a bucket for each /{length} in {named}, and this is only about {first}"
        ))
    });
    warnings.collect()
}
