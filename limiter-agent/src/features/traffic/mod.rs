//! Adding up the kernel's sample of packets: by key, by address, by network, by source port and by origin.

mod tally;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    convert::Infallible,
    fmt::{self, Display},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use ipnet::IpNet;
use limiter_common::{
    networks::PREFIX_LENGTHS,
    sampling::PacketSample,
    state::{Address, Family, Key, RuleId},
};
use limiter_policy::{Geo, Location, Origin};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use self::tally::{Count, Tally};
use crate::datapath::{Current, PacketSamples};

const READ_EVERY: Duration = Duration::from_millis(100);

/// So many sources or keys that one rule refuses at once are a crowd.
pub const CROWD: usize = 50;

/// What packets are added up by, besides the rule or list that judged them.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize, clap::ValueEnum)]
pub enum Per {
    /// Whose bucket pays, such as an IPv4 address or an IPv6 /64
    Key,
    /// Single source address
    Source,
    /// IPv4 /24 or IPv6 /48
    Network,
    /// Source port and protocol
    SourcePort,
    /// Country; it needs `geo`
    Country,
    /// Autonomous system; it needs `geo`
    Asn,
}

/// One value of a [`Per`].
#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Sender {
    Source(IpAddr),
    Network(IpNet),
    /// With IP's number for the protocol, which is zero if the packet shows no port.
    Port(u16, u8),
    /// `None` if no `geo` file knows it.
    Origin(Option<Origin>),
}

impl Display for Sender {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Source(address) => address.fmt(out),
            Self::Network(prefix) => prefix.fmt(out),
            Self::Origin(Some(origin)) => origin.fmt(out),
            Self::Origin(None) => out.write_str("unknown"),
            Self::Port(_, 0) => out.write_str("no port"),
            Self::Port(port, protocol) if i32::from(protocol) == libc::IPPROTO_TCP => {
                write!(out, "{port}/tcp")
            }
            Self::Port(port, _) => write!(out, "{port}/udp"),
        }
    }
}

/// The sums of either the packets that passed, or those that were refused.
#[derive(Default)]
struct Sums {
    keys: Tally<Key>,
    /// The addresses behind keys that stand for several.
    hosts: Tally<(Key, IpAddr)>,
    senders: HashMap<Per, Tally<(RuleId, Sender)>>,
}

/// Who one rule has refused since the event log last asked.
#[derive(Default)]
pub struct Refused {
    networks: Tally<IpNet>,
    /// No more than it takes to tell a crowd.
    sources: HashSet<IpAddr>,
    /// An estimate, as the networks' counts are.
    pub packets: u64,
}

impl Refused {
    pub fn is_crowd(&self) -> bool {
        self.sources.len() >= CROWD
    }

    /// With their packets, the most first.
    pub fn networks(&self) -> Vec<(IpNet, u64)> {
        self.networks.heaviest_first()
    }
}

struct State {
    samples: PacketSamples,
    /// Of the packets that passed, and of those that were refused.
    sums: [Sums; 2],
    refused: BTreeMap<RuleId, Refused>,
}

pub struct Traffic {
    state: Mutex<State>,
    current: Current,
}

pub async fn keep_reading(traffic: Arc<Traffic>) -> Result<Infallible> {
    loop {
        sleep(READ_EVERY).await;
        drop(traffic.up_to_date());
    }
}

/// A client behind NAT64 is in its IPv4 network, as it is for `per_network`.
fn network(address: Address, family: Family) -> IpNet {
    let Key { address, family, .. } =
        Key::of_address(RuleId(0), &[Address([u64::MAX; 2]); 2], address, family);
    IpNet::new_assert(address.to_ip(family), PREFIX_LENGTHS[family.index()]).trunc()
}

impl State {
    fn add(&mut self, sample: PacketSample, geo: &Geo, now: Instant) {
        let PacketSample { key, family, packets, weight, .. } = sample;
        let (source, network) = (sample.source.to_ip(family), network(sample.source, family));
        let sums = &mut self.sums[usize::from(sample.is_refused != 0)];
        if (key.address, key.family) != (sample.source, family) {
            sums.hosts.add((key, source), packets, weight, now);
        }
        let origins =
            (!geo.is_empty()).then(|| geo.locate(source)).map(|Location { country, asn }| {
                [
                    (Per::Country, Sender::Origin(country.map(Origin::Country))),
                    (Per::Asn, Sender::Origin(asn.map(Origin::Asn))),
                ]
            });
        let (rule, senders) = (
            key.rule.of_rule(),
            [
                (Per::Source, Sender::Source(source)),
                (Per::Network, Sender::Network(network)),
                (Per::SourcePort, Sender::Port(sample.source_port, sample.protocol)),
            ],
        );
        for (per, sender) in senders.into_iter().chain(origins.into_iter().flatten()) {
            sums.senders.entry(per).or_default().add((rule, sender), packets, weight, now);
        }
        if sample.is_refused == 0 {
            // The kernel counts refused keys itself, and leaves out no packet.
            return sums.keys.add(key, packets, weight, now);
        }
        let refused = self.refused.entry(rule).or_default();
        refused.packets += u64::from(packets) * u64::from(weight);
        refused.networks.add(network, packets, weight, now);
        refused.sources.extend((!refused.is_crowd()).then_some(source));
    }
}

impl Traffic {
    pub fn new(samples: PacketSamples, current: Current) -> Self {
        let state = State { samples, sums: Default::default(), refused: BTreeMap::new() };
        Self { state: state.into(), current }
    }

    fn up_to_date(&self) -> parking_lot::MutexGuard<'_, State> {
        let (mut state, policy, now) = (self.state.lock(), self.current.policy(), Instant::now());
        state.samples.take().into_iter().for_each(|sample| state.add(sample, &policy.geo, now));
        state
    }

    /// The keys that have passed most, with their packets.
    pub fn passed_keys(&self) -> Vec<(Key, u64)> {
        self.up_to_date().sums[0].keys.heaviest_first()
    }

    /// Up to `most` of the addresses behind each key that stands for several, with their packets.
    pub fn hosts(&self, are_refused: bool, most: usize) -> HashMap<Key, Vec<(IpAddr, u64)>> {
        let mut hosts = HashMap::<_, Vec<_>>::new();
        let all = self.up_to_date().sums[usize::from(are_refused)].hosts.heaviest_first();
        for ((key, address), packets) in all {
            let known = hosts.entry(key).or_default();
            known.extend((known.len() < most).then_some((address, packets)));
        }
        hosts
    }

    /// Each with its rule or list. The one that has sent most in the last few seconds comes first.
    pub fn senders(&self, per: Per, are_refused: bool) -> Vec<((RuleId, Sender), Count)> {
        let state = self.up_to_date();
        let tally = state.sums[usize::from(are_refused)].senders.get(&per);
        tally.map(|tally| tally.busiest_first(Instant::now())).unwrap_or_default()
    }

    /// By rule or list, since the last call.
    pub fn take_refused(&self) -> BTreeMap<RuleId, Refused> {
        std::mem::take(&mut self.up_to_date().refused)
    }
}
