//! One policy, frozen into its own copy of the kernel programs.

use std::sync::Arc;

use anyhow::Result;
use aya::maps::{MapData, PerCpuArray};
use bytemuck::{Pod, bytes_of, cast_slice};
use limiter_common::{
    counters::{Counters, SCRATCH_BYTES},
    heavy::HeavyKeys,
    http::{HEADS, Response},
    settings::Settings,
    tcp::RECENT_SYNS,
};
use limiter_policy::{Policy, Rule};
use tokio::sync::watch;

use super::{
    encode::{ranges::RangeTables, requests, rules, settings},
    maps::SharedMaps,
    object::{Object, Programs},
    open::OpenTables,
    rule_table::{RuleEntry, RuleTable},
    splices::Splices,
    stats::Stats,
    sys,
};

const CONTEXT_BYTES: usize = SCRATCH_BYTES + size_of::<Counters>();
/// In the order of [`Heavy`], whose first is in the context. Each has a word of its own in front.
const SAMPLED: [&str; 3] = ["PASSED_KEYS", "REFUSED_HOSTS", "PASSED_HOSTS"];
const SAMPLED_BYTES: usize = size_of::<u64>() + size_of::<HeavyKeys>();

/// One of the kernel's tables of heavy keys. The first has lower bounds, and the others estimates.
#[derive(Clone, Copy)]
pub enum Heavy {
    Refused,
    Passed,
    /// The single addresses behind keys that stand for several.
    RefusedHosts,
    PassedHosts,
}

impl Heavy {
    pub(super) const ALL: [Self; 4] =
        [Self::Refused, Self::Passed, Self::RefusedHosts, Self::PassedHosts];
}

pub struct Generation {
    pub policy: Arc<Policy>,
    pub table: RuleTable,
    pub programs: Programs,
    /// While a rule challenges, or connections that one challenged may last.
    pub splices: Option<Arc<Splices>>,
    /// While a rule has a cap.
    pub open: Option<Arc<OpenTables>>,
    contexts: PerCpuArray<MapData, [u8; CONTEXT_BYTES]>,
    sampled: Vec<PerCpuArray<MapData, [u8; SAMPLED_BYTES]>>,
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
            ("FLOWS", requests::FLOWS, policy.counts_requests()),
            ("RECENT_SYNS", RECENT_SYNS, !settings.repeat_rules.is_empty()),
        ];
        let new_maps = on_demand
            .into_iter()
            .filter(|(name, _, is_needed)| *is_needed && maps.get(name).is_err());
        let new_maps: Vec<_> = new_maps.map(|(name, entries, _)| (name, entries)).collect();
        let RangeTables { sources, destinations, classes } = &ranges;
        let sizes = [
            ("SOURCES_V4", sources.v4.nodes.len() as u32),
            ("SOURCES_V6", sources.v6.nodes.len() as u32),
            ("TARGETS_V4", destinations.v4.nodes.len() as u32),
            ("TARGETS_V6", destinations.v6.nodes.len() as u32),
            ("CLASSES", classes.len() as u32),
            ("HEADS", if patterns.by_header.is_empty() { 1 } else { HEADS }),
        ];
        let mut object = Object::load(
            &[&sizes[..], &new_maps].concat(),
            &[bytes_of(&settings), cast_slice(&rules), cast_slice(&ports), bytes_of(&patterns)]
                .concat(),
        )?;
        fill(&object, "SOURCES_V4", &sources.v4.nodes)?;
        fill(&object, "SOURCES_V6", &sources.v6.nodes)?;
        fill(&object, "TARGETS_V4", &destinations.v4.nodes)?;
        fill(&object, "TARGETS_V6", &destinations.v6.nodes)?;
        fill(&object, "CLASSES", classes)?;
        object.table::<u32, Response>("RESPONSES")?.set_all(requests::responses(&policy))?;
        new_maps.iter().try_for_each(|(name, _)| maps.keep(name, object.map(name)?))?;
        let open = (!settings.cap_rules.is_empty()).then(|| maps.open_tables()).transpose()?;
        let of_splices = splices.iter().flat_map(|splices| splices.by_name());
        for (name, map) in of_splices.chain(open.iter().flat_map(|open| open.by_name())) {
            object.share(name, map)?;
        }
        maps.share_with(&mut object)?;
        let contexts = sys::open_as(object.map("CONTEXT")?)?;
        let sampled =
            SAMPLED.iter().map(|name| sys::open_as(object.map(name)?)).collect::<Result<_>>()?;
        Ok(Self { policy, table, contexts, sampled, splices, open, programs: object.link()? })
    }

    pub fn stats(&self) -> Result<Stats> {
        Ok(Stats::sum(&self.policy, &self.per_cpu()?))
    }

    pub fn per_cpu(&self) -> Result<Vec<Counters>> {
        let contexts = self.contexts.get(&0, 0)?;
        Ok(contexts
            .iter()
            .map(|bytes| bytemuck::pod_read_unaligned(&bytes[SCRATCH_BYTES..]))
            .collect())
    }

    /// Each CPU's.
    pub fn heavy(&self, table: Heavy) -> Result<Vec<HeavyKeys>> {
        let Some(sampled) = (table as usize).checked_sub(1) else {
            return Ok(self.per_cpu()?.iter().map(|cpu| cpu.heavy).collect());
        };
        let tables = self.sampled[sampled].get(&0, 0)?;
        Ok(tables
            .iter()
            .map(|bytes| bytemuck::pod_read_unaligned(&bytes[size_of::<u64>()..]))
            .collect())
    }

    pub fn rules(&self) -> impl Iterator<Item = (&Rule, &RuleEntry)> {
        self.policy.rules.iter().zip(&self.table.entries)
    }
}

fn fill<T: Pod>(object: &Object, array: &str, entries: &[T]) -> Result<()> {
    Ok(object.table::<u32, T>(array)?.set_all((0..).zip(entries.iter().copied()))?)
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
