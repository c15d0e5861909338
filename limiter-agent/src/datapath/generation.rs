//! One policy, frozen into its own copy of the kernel programs.

use std::sync::Arc;

use anyhow::Result;
use aya::maps::{MapData, PerCpuArray};
use bytemuck::{Pod, bytes_of, cast_slice};
use limiter_common::{
    counters::{Counters, SCRATCH_BYTES},
    http::Response,
    settings::Settings,
};
use tokio::sync::watch;

use super::{
    encode::{ranges::RangeTables, requests, rules, settings},
    maps::SharedMaps,
    object::{Object, Programs},
    rule_table::{RuleEntry, RuleTable},
    stats::Stats,
    sys,
};
use crate::policy::{Policy, Rule};

const CONTEXT_BYTES: usize = SCRATCH_BYTES + size_of::<Counters>();

pub struct Generation {
    pub policy: Arc<Policy>,
    pub table: RuleTable,
    pub programs: Programs,
    contexts: PerCpuArray<MapData, [u8; CONTEXT_BYTES]>,
}

impl Generation {
    pub fn load(policy: Arc<Policy>, table: RuleTable, maps: &mut SharedMaps) -> Result<Self> {
        if policy.holds() && !maps.settings.simulated {
            maps.open_delay_queue()?;
        }
        let (ranges, ports) = (RangeTables::of(&policy), rules::by_port(&policy));
        let settings = Settings {
            migrating: maps.former.is_some(),
            // Packets that an earlier policy delayed may still come back.
            holds: policy.holds() || maps.has_delay_queue(),
            ..settings::for_policy(&policy, &ranges, &maps.settings)
        };
        let rules = rules::by_slot(&policy, &table, &settings);
        let patterns = requests::patterns(&policy);
        let makes_flows = policy.counts_requests() && maps.get("FLOWS").is_err();
        let RangeTables { sources, destinations, classes } = &ranges;
        let mut object = Object::load(
            &[
                ("SOURCES_V4", sources.v4.nodes.len() as u32),
                ("SOURCES_V6", sources.v6.nodes.len() as u32),
                ("TARGETS_V4", destinations.v4.nodes.len() as u32),
                ("TARGETS_V6", destinations.v6.nodes.len() as u32),
                ("CLASSES", classes.len() as u32),
                ("FLOWS", if makes_flows { requests::FLOWS } else { 1 }),
            ],
            &[bytes_of(&settings), cast_slice(&rules), cast_slice(&ports), bytes_of(&patterns)]
                .concat(),
        )?;
        fill(&object, "SOURCES_V4", &sources.v4.nodes)?;
        fill(&object, "SOURCES_V6", &sources.v6.nodes)?;
        fill(&object, "TARGETS_V4", &destinations.v4.nodes)?;
        fill(&object, "TARGETS_V6", &destinations.v6.nodes)?;
        fill(&object, "CLASSES", classes)?;
        object.table::<u32, Response>("RESPONSES")?.set_all(requests::responses(&policy))?;
        if makes_flows {
            maps.keep("FLOWS", object.map("FLOWS")?)?;
        }
        maps.share_with(&mut object)?;
        let contexts = sys::open_as(object.map("CONTEXT")?)?;
        Ok(Self { policy, table, contexts, programs: object.link()? })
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

    pub fn policy(&self) -> Arc<Policy> {
        self.0.borrow().policy.clone()
    }
}
