//! What the manual says that a policy does, written as plainly as it can be.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    net::IpAddr,
};

use ipnet::IpNet;
use limiter_common::counters::Verdict;

/// Whole numbers of these are exact in a float.
pub type Microseconds = f64;

#[derive(Clone, Debug)]
pub struct Rule {
    pub name: char,
    pub ports: Vec<u16>,
    pub proto: &'static str,
    pub unit: &'static str,
    pub algorithm: &'static str,
    /// A second.
    pub rate: u32,
    pub burst: u32,
    pub key: &'static str,
    pub prefixes: (u8, u8),
    pub per_network: Option<u32>,
    pub prefer: Option<IpNet>,
    pub from: Option<IpNet>,
    pub except: Option<IpNet>,
    pub to: Option<IpNet>,
    pub penalty_seconds: u32,
    pub rejects: bool,
    pub dry_run: bool,
    /// Its `on_redis_failure`, if a fleet shares it.
    pub shared: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub allow: Option<IpNet>,
    pub deny: Option<IpNet>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PacketType {
    Udp,
    Syn,
    Ack,
    Request,
}

#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub port: u16,
    pub kind: PacketType,
    pub length: u32,
    pub sequence: u32,
}

#[derive(Debug, Default)]
pub struct Judgement {
    pub is_refused: bool,
    pub wait: Microseconds,
    /// By position.
    pub verdicts: Vec<(usize, Verdict)>,
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    /// Or when its window ends.
    full_at: Microseconds,
    count: u32,
    penalty_ends: Microseconds,
    /// What the fleet has not been told of.
    unsynced: u32,
}

pub struct Model {
    pub is_redis_up: bool,
    policy: Policy,
    buckets: HashMap<(char, Option<IpNet>), Bucket>,
    /// A network starts afresh under new limits, so the rate, the burst and the penalty are part of its name.
    networks: HashMap<(char, IpNet, [u32; 4]), Bucket>,
    syns: HashSet<(IpAddr, IpAddr, u16, u32)>,
}

fn holds(prefix: Option<IpNet>, address: IpAddr) -> Option<bool> {
    prefix.map(|prefix| prefix.contains(&address))
}

impl Rule {
    pub fn is_window(&self) -> bool {
        self.algorithm == "fixed-window"
    }

    fn price(&self) -> Microseconds {
        1e6 / f64::from(self.rate)
    }

    fn depth(&self) -> Microseconds {
        self.price() * f64::from(self.burst)
    }

    fn matches(&self, packet: &Packet) -> bool {
        let kind_fits = match (self.unit, self.proto) {
            ("connections", _) => packet.kind == PacketType::Syn,
            ("requests", _) => packet.kind == PacketType::Request,
            (_, "both") => true,
            (_, proto) => (proto == "udp") == (packet.kind == PacketType::Udp),
        };
        kind_fits
            && self.ports.contains(&packet.port)
            && holds(self.from, packet.source) != Some(false)
            && holds(self.except, packet.source) != Some(true)
            && holds(self.to, packet.destination) != Some(false)
    }

    fn key_of(&self, packet: &Packet) -> Option<IpNet> {
        let address = if self.key == "source" { packet.source } else { packet.destination };
        let length = if address.is_ipv4() { self.prefixes.0 } else { self.prefixes.1 };
        (self.key != "all").then(|| IpNet::new_assert(address, length).trunc())
    }

    /// The packet's network and the rule for that, if the network has more keys than `per_network`.
    fn for_network(&self, packet: &Packet) -> Option<(IpNet, Self)> {
        let (times, key) = (self.per_network?, self.key_of(packet)?);
        let network =
            IpNet::new_assert(key.addr(), if key.addr().is_ipv4() { 24 } else { 48 }).trunc();
        let burst = if self.is_window() { self.rate } else { self.burst };
        let rule = Self {
            rate: self.rate * times,
            burst: burst * times,
            penalty_seconds: 0,
            algorithm: "token-bucket",
            ..self.clone()
        };
        (1 << (key.prefix_len() - network.prefix_len()) > times).then_some((network, rule))
    }

    /// Whether the packet would take the bucket below the half that is kept for the preferred.
    fn keeps_from(&self, packet: &Packet, bucket: &Bucket, units: u32, now: Microseconds) -> bool {
        let half = self.depth() / 2.0;
        let debt = (bucket.full_at - now).max(0.0) + (self.price() * f64::from(units)).min(half);
        holds(self.prefer, packet.source) == Some(false) && debt > half
    }

    /// The debt that was ahead of the packet, if it is admitted.
    fn charge(
        &self,
        bucket: &mut Bucket,
        units: u32,
        now: Microseconds,
        is_repeat: bool,
    ) -> Option<Microseconds> {
        if now < bucket.penalty_ends {
            return None;
        }
        let mut next = *bucket;
        let debt = (bucket.full_at - now).max(0.0);
        let fits = if self.is_window() {
            if debt == 0.0 {
                (next.full_at, next.count) = (now + 1e6, 0);
            }
            next.count += 1;
            next.count <= self.rate
        } else {
            next.full_at = now + debt + self.price() * f64::from(units);
            next.full_at - now <= self.depth()
        };
        if fits {
            *bucket = next;
            bucket.unsynced += if self.shared.is_some() { units } else { 0 };
        } else if !(is_repeat && self.unit == "connections") {
            bucket.penalty_ends = now + 1e6 * f64::from(self.penalty_seconds);
        }
        fits.then_some(debt)
    }
}

impl Model {
    pub fn new(policy: Policy) -> Self {
        Self {
            is_redis_up: true,
            policy,
            buckets: HashMap::new(),
            networks: HashMap::new(),
            syns: HashSet::new(),
        }
    }

    pub fn judge(&mut self, packet: &Packet, now: Microseconds) -> Judgement {
        let mut judgement = Judgement::default();
        let remembers = |rule: &Rule| {
            rule.unit == "connections"
                && rule.penalty_seconds > 0
                && rule.ports.contains(&packet.port)
        };
        let is_repeat = packet.kind == PacketType::Syn
            && self.policy.rules.iter().any(remembers)
            && !self.syns.insert((packet.source, packet.destination, packet.port, packet.sequence));
        if holds(self.policy.allow, packet.source) == Some(true) {
            return judgement;
        }
        judgement.is_refused = holds(self.policy.deny, packet.source) == Some(true);
        for (position, rule) in self.policy.rules.iter().enumerate() {
            if judgement.is_refused || !rule.matches(packet) {
                continue;
            }
            let bucket = self.buckets.entry((rule.name, rule.key_of(packet))).or_default();
            let units = if rule.unit == "bytes" { packet.length } else { 1 };
            let debt = match rule.shared.filter(|_| !self.is_redis_up) {
                Some("pass") => Some(0.0),
                Some("refuse") => None,
                _ if rule.keeps_from(packet, bucket, units, now) => None,
                _ => match rule.for_network(packet) {
                    None => rule.charge(bucket, units, now, is_repeat),
                    Some((network, wider)) => {
                        let limits = [rule.rate, wider.rate, wider.burst, rule.penalty_seconds];
                        let shared = self.networks.entry((rule.name, network, limits)).or_default();
                        let mut charged = *shared;
                        let has_room = wider
                            .charge(&mut charged, units.min(wider.burst), now, false)
                            .is_some();
                        let is_over_own =
                            rule.charge(&mut { *bucket }, units, now, is_repeat).is_none();
                        let debt = (has_room || is_over_own)
                            .then(|| rule.charge(bucket, units, now, is_repeat));
                        debt.flatten().inspect(|_| *shared = charged)
                    }
                },
            };
            let verdict = match debt {
                Some(debt) if debt > 0.0 && rule.algorithm == "leaky-bucket" && !rule.dry_run => {
                    judgement.wait = judgement.wait.max(debt);
                    Verdict::Delayed
                }
                Some(_) => Verdict::Passed,
                None if rule.dry_run => Verdict::WouldRefuse,
                None if rule.rejects => Verdict::Rejected,
                None => Verdict::Dropped,
            };
            judgement.is_refused = matches!(verdict, Verdict::Rejected | Verdict::Dropped);
            judgement.verdicts.push((position, verdict));
        }
        judgement
    }

    /// The units that each rule has to report, which then count as reported.
    pub fn sync(&mut self) -> BTreeMap<String, u64> {
        let mut units = BTreeMap::new();
        for ((name, _), bucket) in self.buckets.iter_mut().filter(|(_, it)| it.unsynced > 0) {
            *units.entry(name.to_string()).or_default() += u64::from(bucket.unsynced);
            bucket.unsynced = 0;
        }
        units
    }

    /// Other nodes have spent what was left for the packet's key under a shared token or leaky bucket,
    /// and have earned its penalty. Returns when the fleet's bucket is full, and when that penalty ends.
    pub fn drain_elsewhere(
        &mut self,
        position: usize,
        packet: &Packet,
        now: Microseconds,
    ) -> Option<[Microseconds; 2]> {
        let rule = &self.policy.rules[position];
        rule.shared.filter(|_| !rule.is_window())?;
        let bucket = self.buckets.entry((rule.name, rule.key_of(packet))).or_default();
        let spent_here = rule.price() * f64::from(bucket.unsynced.min(rule.burst));
        bucket.full_at = now + rule.depth();
        bucket.penalty_ends = now + 1e6 * f64::from(rule.penalty_seconds);
        Some([bucket.full_at - spent_here, bucket.penalty_ends])
    }

    pub fn reload(&mut self, policy: Policy, now: Microseconds) {
        let meaning =
            |rule: &Rule| (rule.name, rule.unit, rule.key, rule.prefixes, rule.is_window());
        let versions = |name| {
            let old = self.policy.rules.iter().find(|rule| rule.name == name).unwrap();
            Some((old, policy.rules.iter().find(|new| meaning(new) == meaning(old))?))
        };
        self.networks.retain(|&(name, ..), _| versions(name).is_some());
        self.buckets.retain(|&(name, _), bucket| {
            let Some((old, new)) = versions(name) else { return false };
            bucket.penalty_ends =
                bucket.penalty_ends.min(now + 1e6 * f64::from(new.penalty_seconds));
            let debt = bucket.full_at - now;
            if !new.is_window() && debt > new.depth() {
                bucket.full_at = now + (debt / old.price() * new.price()).min(new.depth());
            }
            true
        });
        self.policy = policy;
    }
}
