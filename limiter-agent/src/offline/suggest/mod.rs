//! Proposing a rule from a capture. The kernel program says what each packet would cost and whose it is,
//! as in a replay; [`fit`] finds the limit, [`crowd`] whether it needs a total cap too, and [`report`] gives
//! them with their evidence.

mod crowd;
mod fit;
mod report;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail, ensure};
use limiter_common::state::Key;
use limiter_policy::{Config, Flags, MaxKeys, Policy, Ports, Unit, text::counted};

use self::fit::{Charge, Source};
pub use self::report::Suggestion;
use crate::{
    datapath::key_label,
    offline::replay::{Record, Run},
};

/// Each takes 16 bytes.
const MOST_CHARGES: u64 = 20_000_000;
const MOST_SOURCES: usize = 1_000_000;
const FEWEST_SOURCES: usize = 5;
const FEWEST_CHARGES: usize = 30;
const SHORTEST_SECONDS: f64 = 2.0;

/// The position of a rule that counts it, and its port unless the user has named the ports.
type Service = (usize, Option<u16>);

pub struct Survey {
    run: Run,
    ports: Option<Ports>,
    services: BTreeMap<Service, HashMap<Key, Vec<Charge>>>,
    charges: u64,
    sources: usize,
}

/// Its rules refuse nothing. With no unit given, one counts TCP's connections and one UDP's packets.
fn counting(ports: Option<&Ports>, unit: Option<Unit>) -> Result<Policy> {
    let ports = ports.cloned().map_or("1-65535".into(), String::from);
    let load = |what: &str| {
        let words = format!("--port {ports} --rate 1000000000 {what}");
        anyhow::Ok(Config::load(&Flags::from_words(words.split(' '))?)?.policy)
    };
    Ok(match unit {
        Some(Unit::Bytes) => load("--unit bytes --burst 1000000000000")?,
        Some(unit) => load(&format!("--unit {unit}"))?,
        None => {
            let mut policy = load("--unit connections")?;
            policy.rules.extend(load("--name udp --proto udp")?.rules);
            policy
        }
    })
}

impl Survey {
    pub fn new(ports: Option<Ports>, unit: Option<Unit>) -> Result<Self> {
        let run = Run::new(counting(ports.as_ref(), unit)?, MaxKeys::Auto)?;
        Ok(Self { run, ports, services: BTreeMap::new(), charges: 0, sources: 0 })
    }

    /// False once it has all that it has room for.
    pub fn add(&mut self, record: &Record) -> Result<bool> {
        let Some(seen) = self.run.examine(record)? else { return Ok(true) };
        for ruling in seen.judgement.rulings {
            let service = (ruling.rule, seen.port.filter(|_| self.ports.is_none()));
            let charges = self.services.entry(service).or_default().entry(ruling.key).or_default();
            self.sources += usize::from(charges.is_empty());
            charges.push(Charge { second: seen.time.as_secs_f64(), units: ruling.units.into() });
            self.charges += 1;
        }
        Ok(self.charges < MOST_CHARGES && self.sources < MOST_SOURCES)
    }

    /// It is about the service that has most sources.
    pub fn finish(mut self, is_cut_off: bool) -> Result<Suggestion> {
        let (policy, mut warnings) = (self.run.policy(), self.run.warnings(is_cut_off)?);
        if self.charges >= MOST_CHARGES || self.sources >= MOST_SOURCES {
            warnings.push(format!(
                "only the first {} were read",
                counted(self.run.packets(), "packet")
            ));
        }
        self.services.retain(|&(_, port), _| port.is_some() || self.ports.is_some());
        let busiest =
            self.services.iter().max_by_key(|(_, sources)| sources.len()).map(|(it, _)| *it);
        let Some(((position, port), keys)) = busiest.and_then(|it| self.services.remove_entry(&it))
        else {
            bail!(
                "there is too little to go on: none of the capture's {} would count; check --port and --unit",
                counted(self.run.packets(), "packet")
            );
        };
        let rule = &policy.rules[position];
        let named = keys
            .into_iter()
            .map(|(key, charges)| Source { name: key_label(&policy, rule, &key), charges });
        let sources: Vec<_> = named.collect();
        let (seconds, charges): (_, usize) =
            (fit::length(&sources), sources.iter().map(|it| it.charges.len()).sum());
        ensure!(
            sources.len() >= FEWEST_SOURCES
                && charges >= FEWEST_CHARGES
                && seconds >= SHORTEST_SECONDS,
            "there is too little to go on: {} from {} in {seconds:.1} s. It takes {FEWEST_CHARGES} from \
             {FEWEST_SOURCES} in {SHORTEST_SECONDS} s at the very least; capture some busy minutes",
            counted(
                charges as u64,
                if rule.unit() == Unit::Bytes { "packet" } else { rule.unit().noun() }
            ),
            counted(sources.len() as u64, "source"),
        );
        let others = self.services.iter().filter(|(_, sources)| sources.len() >= FEWEST_SOURCES);
        warnings.extend(others.take(5).map(|(&(position, port), sources)| {
            let port: String = port.iter().map(|port| format!("--port {port} ")).collect();
            let (count, unit) = (sources.len(), policy.rules[position].unit());
            format!("{count} sources also send what `{port}--unit {unit}` would count")
        }));
        let ports = self
            .ports
            .unwrap_or_else(|| Ports::new(port.map(|port| port..=port).into_iter().collect()));
        Ok(Suggestion::new(ports, rule, &sources, warnings))
    }
}
