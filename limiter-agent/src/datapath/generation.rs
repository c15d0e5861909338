//! One policy, frozen into its own copy of the kernel programs.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex},
};

use anyhow::Result;
use bytemuck::{Pod, bytes_of, cast_slice};
use limiter_common::{counters::Counters, http::Response, settings::Settings};

use super::{
    Stats, encode,
    object::Object,
    ranges::RangeTables,
    requests,
    roster::{Member, Roster},
    sys,
    tables::Tables,
};
use crate::policy::{Policy, Rule};

pub struct Generation {
    pub policy: Arc<Policy>,
    pub roster: Roster,
    object: Mutex<Object>,
    context: OwnedFd,
}

impl Generation {
    pub fn load(policy: Arc<Policy>, roster: Roster, tables: &Tables) -> Result<Self> {
        let (ranges, ports) = (RangeTables::of(&policy), encode::ports(&policy));
        let settings = Settings {
            migrating: tables.is_migrating(),
            // Packets that an earlier policy delayed may still come back.
            holds: policy.holds() || tables.delay_line.get().is_some(),
            ..encode::settings(&policy, &ranges, &tables.settings)
        };
        let rules = encode::rules(&policy, &roster, &settings);
        let patterns = requests::patterns(&policy);
        let makes_flows = policy.counts_requests() && tables.flows.get().is_none();
        let RangeTables { sources, destinations, classes } = &ranges;
        let object = Object::load(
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
            let flows = object.map("FLOWS")?.try_clone_to_owned()?;
            tables.flows.get_or_init(|| flows);
        }
        tables.share_with(&object)?;
        let context = object.map("CONTEXT")?.try_clone_to_owned()?;
        Ok(Self { policy, roster, context, object: Mutex::new(object) })
    }

    pub fn program(&self, name: &str) -> Result<OwnedFd> {
        self.object.lock().unwrap().program(name)
    }

    /// Verifies every program, and gives what each cost.
    pub fn verifier_costs(&self) -> Result<Vec<(String, u32)>> {
        let mut object = self.object.lock().unwrap();
        let names = object.program_names().into_iter();
        names.map(|name| object.verifier_cost(&name).map(|cost| (name, cost))).collect()
    }

    pub fn stats(&self) -> Result<Stats> {
        Ok(Stats::sum(&self.policy, &self.per_cpu()?))
    }

    pub fn per_cpu(&self) -> Result<Vec<Counters>> {
        Ok(sys::per_cpu_suffixes(self.context.as_fd())?)
    }

    pub fn rules(&self) -> impl Iterator<Item = (&Rule, &Member)> {
        self.policy.rules.iter().zip(&self.roster.members)
    }
}

fn fill<T: Pod>(object: &Object, array: &str, entries: &[T]) -> Result<()> {
    Ok(object.table::<u32, T>(array)?.set_all((0..).zip(entries.iter().copied()))?)
}
