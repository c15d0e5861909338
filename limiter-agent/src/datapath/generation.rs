//! One policy, frozen into its own copy of the kernel programs.

use std::sync::Arc;

use anyhow::Result;
use bytemuck::{bytes_of, cast_slice};
use limiter_common::{
    counters::Counters, hash::Seeds, heavy::HeavyKeys, http, quic, settings::Settings, state::Key,
    tcp,
};
use limiter_policy::{Policy, Rule};
use tokio::sync::watch;

use super::{
    declared::{
        BODIES, BY_LENGTH, BY_SOURCE_PORT, CLASSES, CONTEXT, FLOWS, HEADS, HEAVY_KEYS, Maps,
        PREFERRED, QUIC_ATTEMPTS, RECENT_SYNS, RESPONSES, SOURCES_V4, SOURCES_V6, TARGETS_V4,
        TARGETS_V6,
    },
    encode::{ranges::RangeTables, requests, rules, settings},
    maps::SharedMaps,
    object::{Object, Programs},
    open::OpenTables,
    rule_table::{RuleEntry, RuleTable},
    splices::Splices,
    stats::Stats,
    sys::PerCpuArray,
};

pub struct Generation {
    pub policy: Arc<Policy>,
    pub table: RuleTable,
    pub programs: Programs,
    /// While a rule challenges, or connections that one challenged may last.
    pub splices: Option<Arc<Splices>>,
    /// While a rule has a cap.
    pub open: Option<Arc<OpenTables>>,
    counters: PerCpuArray<Counters>,
    heavy_keys: PerCpuArray<HeavyKeys<u64>>,
    seeds: Seeds,
}

impl Generation {
    pub fn load(
        policy: Arc<Policy>,
        table: RuleTable,
        maps: &mut SharedMaps,
        mut splices: Option<Arc<Splices>>,
    ) -> Result<Self> {
        if policy.holds() && !maps.settings.simulated {
            maps.open_delay_queue()?;
        }
        if policy.replies() && !maps.settings.simulated {
            maps.receivers()?;
        }
        if policy.has_regulars() {
            maps.regulars()?;
        }
        let (ranges, ports) = (RangeTables::of(&policy), rules::by_port(&policy));
        let mut settings = Settings {
            migrating: maps.former.is_some(),
            // Packets that an earlier policy delayed may still come back.
            holds: policy.holds() || maps.has_delay_queue(),
            ..settings::for_policy(&policy, &ranges, &maps.settings)
        };
        if splices.is_none() && !settings.challenge_rules.is_empty() {
            splices = Some(Splices::create(settings.max_keys)?.into());
        }
        settings.splices = splices.is_some();
        let rules = rules::by_slot(&policy, &table, &settings);
        let patterns = requests::patterns(&policy);
        // These are made when a rule first needs them, and then kept.
        let on_demand = [
            (FLOWS.name, requests::FLOWS, policy.counts_requests()),
            (BODIES.name, http::BODIES, !patterns.by_header.is_empty()),
            (QUIC_ATTEMPTS.name, quic::SETS, !settings.quic_rules.is_empty()),
            (RECENT_SYNS.name, tcp::RECENT_SYNS, !settings.repeat_rules.is_empty()),
        ];
        let new_maps = on_demand
            .into_iter()
            .filter(|(name, _, is_needed)| *is_needed && maps.map(name).is_err());
        let new_maps: Vec<_> = new_maps.map(|(name, entries, _)| (name, entries)).collect();
        let RangeTables { sources, destinations, classes, preferred } = &ranges;
        let by_source_port =
            rules::by_number(&policy, |rule| Some(rule.source_ports.as_ref()?.iter()));
        let by_length = rules::by_number(&policy, |rule| Some(rule.lengths.as_ref()?.iter()));
        let sizes = [
            (BY_SOURCE_PORT.name, by_source_port.len() as u32),
            (BY_LENGTH.name, by_length.len() as u32),
            (SOURCES_V4.name, sources.v4.nodes.len() as u32),
            (SOURCES_V6.name, sources.v6.nodes.len() as u32),
            (TARGETS_V4.name, destinations.v4.nodes.len() as u32),
            (TARGETS_V6.name, destinations.v6.nodes.len() as u32),
            (CLASSES.name, classes.len() as u32),
            (PREFERRED.name, classes.len() as u32),
            (HEADS.name, if patterns.by_header.is_empty() { 1 } else { http::HEADS }),
        ];
        let mut object = Object::load(
            &[&sizes[..], &new_maps].concat(),
            &[bytes_of(&settings), cast_slice(&rules), cast_slice(&ports), bytes_of(&patterns)]
                .concat(),
        )?;
        object.fill(SOURCES_V4, &sources.v4.nodes)?;
        object.fill(SOURCES_V6, &sources.v6.nodes)?;
        object.fill(TARGETS_V4, &destinations.v4.nodes)?;
        object.fill(TARGETS_V6, &destinations.v6.nodes)?;
        object.fill(BY_SOURCE_PORT, &by_source_port)?;
        object.fill(BY_LENGTH, &by_length)?;
        object.fill(CLASSES, classes)?;
        object.fill(PREFERRED, preferred)?;
        object.open(RESPONSES)?.set_all(requests::responses(&policy))?;
        new_maps.iter().try_for_each(|(name, _)| maps.keep(name, object.map(name)?))?;
        let open = (!settings.cap_rules.is_empty()).then(|| maps.open_tables()).transpose()?;
        let of_splices = splices.iter().flat_map(|splices| splices.by_name());
        for (name, map) in of_splices.chain(open.iter().flat_map(|open| open.by_name())) {
            object.share(name, map)?;
        }
        maps.share_with(&mut object)?;
        Ok(Self {
            counters: object.open(CONTEXT)?,
            heavy_keys: object.open(HEAVY_KEYS)?,
            seeds: settings.seeds,
            programs: object.link()?,
            policy,
            table,
            splices,
            open,
        })
    }

    pub fn stats(&self) -> Result<Stats> {
        Ok(Stats::sum(&self.policy, &self.per_cpu()?))
    }

    pub fn per_cpu(&self) -> Result<Vec<Counters>> {
        Ok(self.counters.get(0)?)
    }

    /// The most refused keys with their packets. A key comes once for each CPU that counts it.
    pub fn heavy_keys(&self) -> Result<Vec<(Key, u64)>> {
        let (counters, keys) = (self.per_cpu()?, self.heavy_keys.get(0)?);
        let cpus = counters.iter().zip(&keys);
        Ok(cpus.flat_map(|(counters, keys)| counters.heavy.with_keys(keys, &self.seeds)).collect())
    }

    pub fn rules(&self) -> impl Iterator<Item = (&Rule, &RuleEntry)> {
        self.policy.rules.iter().zip(&self.table.entries)
    }
}

/// The generation that is in force, for those who only read it. No reload holds them up.
#[derive(Clone)]
pub struct Current(watch::Receiver<Arc<Generation>>);

impl From<watch::Receiver<Arc<Generation>>> for Current {
    fn from(receiver: watch::Receiver<Arc<Generation>>) -> Self {
        Self(receiver)
    }
}

impl Current {
    pub(super) fn generation(&self) -> Arc<Generation> {
        self.0.borrow().clone()
    }

    pub fn splices(&self) -> Option<Arc<Splices>> {
        self.0.borrow().splices.clone()
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.0.borrow().policy.clone()
    }
}
