//! Proposing a rule from a capture. The kernel program says what each packet would cost and whose it is,
//! as in a replay; [`fit`] finds the limit, [`crowd`] whether it needs a total cap too, and [`report`] gives
//! them with their evidence.

mod crowd;
mod fit;
mod report;
mod unwanted;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail, ensure};
use limiter_common::state::Key;
use limiter_policy::{Config, Flags, Geo, MaxKeys, Policy, Ports, Unit, text::counted};

pub use self::report::Suggestion;
use self::{
    fit::{Charge, Source},
    unwanted::Unwanted,
};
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

/// The positions of the rules of [`counting`].
const CHOSEN: usize = 0;
const UDP: usize = 1;
const ICMP: usize = 2;

/// The position of a rule that counts it, and its port unless the user has named the ports.
type Service = (usize, Option<u16>);

pub struct Survey {
    run: Run,
    ports: Option<Ports>,
    has_unit: bool,
    services: BTreeMap<Service, HashMap<Key, Vec<Charge>>>,
    unwanted: Unwanted,
    charges: u64,
    sources: usize,
}

/// Its rules refuse nothing. With no unit given, the first counts the connections of TCP and QUIC. The last two
/// count the packets of UDP and of ICMP.
fn counting(ports: Option<&Ports>, unit: Option<Unit>) -> Result<Policy> {
    let ports = ports.cloned().map_or("1-65535".into(), String::from);
    let load = |what: &str| {
        let words = format!("--rate 1000000000 {what}");
        anyhow::Ok(Config::load(&Flags::from_words(words.split(' '))?)?.policy)
    };
    let burst = if unit == Some(Unit::Bytes) { " --burst 1000000000000" } else { "" };
    let mut policy =
        load(&format!("--port {ports} --unit {}{burst}", unit.unwrap_or(Unit::Connections)))?;
    policy.rules.extend(load(&format!("--port {ports} --name udp --proto udp"))?.rules);
    policy.rules.extend(load("--name icmp --proto icmp")?.rules);
    Ok(policy)
}

impl Survey {
    pub fn new(ports: Option<Ports>, unit: Option<Unit>) -> Result<Self> {
        let run = Run::new(counting(ports.as_ref(), unit)?, MaxKeys::Auto)?;
        Ok(Self {
            run,
            ports,
            has_unit: unit.is_some(),
            services: BTreeMap::new(),
            unwanted: Unwanted::default(),
            charges: 0,
            sources: 0,
        })
    }

    /// False once it has all that it has room for.
    pub fn add(&mut self, record: &Record) -> Result<bool> {
        let Some(seen) = self.run.examine(record)? else { return Ok(true) };
        let (rulings, sender) = (seen.judgement.rulings, seen.judgement.source.zip(seen.ports));
        let has_met = |rule| rulings.iter().any(|ruling| ruling.rule == rule);
        if has_met(ICMP) {
            self.unwanted.add_icmp(seen.time.as_secs());
            return Ok(true);
        } else if has_met(UDP)
            && sender.is_some_and(|(source, ports)| self.unwanted.add_if_reflected(source, ports))
        {
            return Ok(true);
        }
        for ruling in rulings.into_iter().filter(|ruling| ruling.rule == CHOSEN || !self.has_unit) {
            let service =
                (ruling.rule, seen.ports.filter(|_| self.ports.is_none()).map(|[_, port]| port));
            let charges = self.services.entry(service).or_default().entry(ruling.key).or_default();
            self.sources += usize::from(charges.is_empty());
            charges.push(Charge { second: seen.time.as_secs_f64(), units: ruling.units.into() });
            self.charges += 1;
        }
        Ok(self.charges < MOST_CHARGES && self.sources < MOST_SOURCES)
    }

    /// `geo` tells where the outliers are.
    pub fn finish(self, is_cut_off: bool, geo: &Geo) -> Result<Suggestion> {
        let further = self.unwanted.rules();
        match self.fit(is_cut_off, geo) {
            Ok(suggestion) => Ok(suggestion.with(further)),
            Err(error) if further.is_empty() => Err(error),
            Err(error) => {
                let rules = String::from_iter(further.iter().map(ToString::to_string));
                bail!(
                    "{error:#}. But the capture shows an attack, against which this helps:\n{rules}"
                )
            }
        }
    }

    /// A port on which most UDP senders open QUIC connections is best limited by those.
    fn forget_packets_of_quic(&mut self) {
        let quic_sources = |(&(rule, port), keys): (&Service, &HashMap<Key, _>)| {
            (rule == CHOSEN)
                .then(|| (port, keys.keys().filter(|key| key.rule.is_for_quic()).count()))
        };
        let quic = BTreeMap::from_iter(self.services.iter().filter_map(quic_sources));
        self.services.retain(|(rule, port), keys| {
            *rule != UDP || quic.get(port).is_none_or(|count| 2 * count < keys.len())
        });
    }

    /// It is about the service that has most sources.
    fn fit(mut self, is_cut_off: bool, geo: &Geo) -> Result<Suggestion> {
        self.forget_packets_of_quic();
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
        let named = keys.into_iter().map(|(key, charges)| Source {
            name: key_label(&policy, rule, &key),
            address: key.address.to_ip(key.family),
            charges,
        });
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
        Ok(Suggestion::new(ports, rule, &sources, geo, warnings))
    }
}
