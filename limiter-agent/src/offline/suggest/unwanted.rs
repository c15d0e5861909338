//! Traffic in a capture that no limit by source deals with: reflection, and floods of ICMP.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fmt::{self, Display},
    net::IpAddr,
};

use limiter_policy::Ports;
use serde::Serialize;

/// The services that answer a small forged query with much more: chargen, DNS, portmap, NTP, NetBIOS, SNMP, CLDAP,
/// SSDP, WS-Discovery and memcached.
const REFLECTORS: [u16; 10] = [19, 53, 111, 123, 137, 161, 389, 1900, 3702, 11211];
/// The host's own queries are each answered by one server, at a port of their own.
const FEWEST_REFLECTORS: usize = 20;
const MOST_COUNTED: usize = 10_000;
/// In one second.
const ICMP_FLOOD: u64 = 200;

#[derive(Default)]
struct Reflected {
    sources: HashSet<IpAddr>,
    source_ports: BTreeSet<u16>,
    packets: u64,
}

#[derive(Default)]
pub struct Unwanted {
    /// By the port that it goes to.
    reflected: BTreeMap<u16, Reflected>,
    /// The second of the capture at hand, its ICMP packets, and the most in any second.
    icmp: [u64; 3],
}

/// A rule for [`Unwanted`] traffic, with the names of its settings.
#[derive(Serialize)]
pub struct FurtherRule {
    name: &'static str,
    #[serde(flatten)]
    settings: BTreeMap<&'static str, serde_json::Value>,
    reason: String,
}

impl Unwanted {
    /// False if the datagram is not from a service that reflects. Two servers of one kind may talk to each other.
    pub fn add_if_reflected(&mut self, source: IpAddr, [from, to]: [u16; 2]) -> bool {
        if !REFLECTORS.contains(&from) || from == to {
            return false;
        }
        let reflected = self.reflected.entry(to).or_default();
        reflected.sources.extend((reflected.sources.len() < MOST_COUNTED).then_some(source));
        reflected.source_ports.insert(from);
        reflected.packets += 1;
        true
    }

    pub fn add_icmp(&mut self, second: u64) {
        let [current, count, peak] = self.icmp;
        let count = if second == current { count + 1 } else { 1 };
        self.icmp = [second, count, peak.max(count)];
    }

    pub fn rules(&self) -> Vec<FurtherRule> {
        let attacked =
            || self.reflected.iter().filter(|(_, it)| it.sources.len() >= FEWEST_REFLECTORS);
        let list = |ports: Vec<u16>| {
            String::from(Ports::new(ports.into_iter().map(|it| it..=it).collect()))
        };
        let packets: u64 = attacked().map(|(_, it)| it.packets).sum();
        let reflection = (packets > 0).then(|| FurtherRule {
            name: "reflection",
            settings: [
                ("port", list(attacked().map(|(&port, _)| port).collect()).into()),
                ("proto", "udp".into()),
                ("source_port", list(attacked().flat_map(|(_, it)| it.source_ports.clone()).collect()).into()),
                ("block", true.into()),
            ]
            .into(),
            reason: format!("{packets} datagrams came from the ports of services that attackers use as reflectors."),
        });
        let [.., peak] = self.icmp;
        let icmp = (peak >= ICMP_FLOOD).then(|| FurtherRule {
            name: "icmp",
            settings: [("proto", "icmp".into()), ("key", "all".into()), ("rate", "100/s".into())].into(),
            reason: format!("Up to {peak} ICMP packets came in a second. What the host needs of ICMP still passes."),
        });
        reflection.into_iter().chain(icmp).collect()
    }
}

/// As TOML, in which these values are spelled as they are in JSON.
impl Display for FurtherRule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "\n# {}\n[[rule]]\nname = \"{}\"", self.reason, self.name)?;
        self.settings.iter().try_for_each(|(name, value)| writeln!(out, "{name} = {value}"))
    }
}
