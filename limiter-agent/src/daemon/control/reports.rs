//! What the commands report. The fields' names are those of `--json`, so they are promises.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use limiter_policy::{ListChange, Services};
use serde::{Deserialize, Serialize};

use crate::{daemon::monitor::InterfaceStatus, features::fleet::Health};

/// By verdict, list or cause, named as in the metrics.
pub type Counts = BTreeMap<String, u64>;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Status {
    pub version: String,
    pub interfaces: Vec<InterfaceStatus>,
    pub rules: Vec<RuleStatus>,
    pub seen_packets: u64,
    pub list_packets: Counts,
    pub exceptions: Counts,
    pub failures: Counts,
    pub keys: u64,
    pub keys_max: u64,
    /// Open connections that were challenged.
    pub splices: u64,
    pub reload_ok: bool,
    /// Why some rule or interface likely protects nothing.
    pub misplaced: Vec<String>,
    /// For how long a write to `state_dir` has waited, if the disk is stalled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk_stalled_seconds: Option<f64>,
    /// `None` if no Redis is set.
    pub redis: Option<Health>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RuleStatus {
    pub name: String,
    pub description: String,
    pub packets: Counts,
    pub bytes: Counts,
    /// The cookies that came back, if the rule challenges.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handshakes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_open: Option<ConnLimitStatus>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ConnLimitStatus {
    /// Over all keys, as of the last second or so.
    pub open: u64,
    /// Why it cannot see some or all of the server's sockets.
    pub blind: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Top {
    pub rules: Vec<RuleTotals>,
    /// The packets that `deny` and bans have dropped, if they have dropped any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lists: BTreeMap<String, u64>,
    /// The heaviest first.
    pub keys: Vec<HeavyKey>,
}

/// Packets since the agent started. Delayed ones count as passed, and dry runs' as refused.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RuleTotals {
    pub name: String,
    pub passed: u64,
    pub refused: u64,
    /// SYNs that got a cookie, and so are neither of those, if the rule challenges.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub challenged: Option<u64>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct HeavyKey {
    pub rule: String,
    /// `rule` is no rule, but `deny` or `ban`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub list: bool,
    pub key: String,
    /// It is about the bucket for QUIC, and not that for TCP.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quic: bool,
    #[serde(flatten)]
    pub packets: Packets,
    /// Over the last few seconds. Only the rows of `--per` have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per_second: Option<f64>,
    /// The heaviest addresses behind a key that stands for several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Host>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Host {
    pub address: IpAddr,
    #[serde(flatten)]
    pub packets: Packets,
}

/// A key's refusals are a lower bound. The others come from a sample once packets are many.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Packets {
    Refused(u64),
    Passed(u64),
}

impl Packets {
    pub fn count(self) -> u64 {
        let (Self::Refused(count) | Self::Passed(count)) = self;
        count
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct TopByOpen {
    pub rules: Vec<RuleTotals>,
    /// Those that hold most first.
    pub keys: Vec<Holder>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Holder {
    pub rule: String,
    pub key: String,
    pub open: u32,
    /// `None` if the rule has no limit.
    pub max_open: Option<u32>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ListEntry {
    pub prefix: IpNet,
    /// `None` if it lasts until it is removed.
    pub seconds_left: Option<f64>,
    pub by: String,
    /// `None` is every IP packet.
    #[serde(flatten)]
    pub services: Option<Services>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Penalty {
    pub rule: String,
    pub key: String,
    /// It is about the bucket for QUIC, and not that for TCP.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quic: bool,
    pub seconds_left: f64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Penalties {
    pub longest: Vec<Penalty>,
    pub left_out: u64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Regulars {
    pub regulars: Vec<Regular>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Regular {
    pub rule: String,
    pub prefix: IpNet,
    pub known_seconds: f64,
    /// Since it was last seen, to within an hour.
    pub absent_seconds: f64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Lists {
    pub bans: Vec<ListEntry>,
    pub allowances: Vec<ListEntry>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Explanation {
    pub address: IpAddr,
    /// The prefixes of the configuration's lists that hold it.
    pub allow: Vec<IpNet>,
    pub deny: Vec<IpNet>,
    pub groups: Vec<String>,
    /// What `geo` knows of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub country: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asn: Option<u32>,
    /// The rules with `block` that apply to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocks: Vec<BlockStatus>,
    #[serde(flatten)]
    pub lists: Lists,
    pub buckets: Vec<BucketStatus>,
    /// The rules that may challenge its SYNs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub challenges: Vec<ChallengeStatus>,
    /// What its key holds under each limit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open: Vec<Holder>,
    /// Lists and bans drop nothing.
    pub dry_run: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct BlockStatus {
    pub rule: String,
    /// What the rule blocks, in words.
    pub traffic: String,
    /// The rule blocks only ICMP, some source ports or some lengths, and does so for every source.
    pub is_general: bool,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct BucketStatus {
    pub rule: String,
    pub key: String,
    /// It is about the bucket for QUIC, and not that for TCP.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quic: bool,
    pub tokens: f64,
    pub capacity: u64,
    pub seconds_to_full: f64,
    pub seconds_to_token: f64,
    pub penalty_seconds_left: f64,
    /// The key has no bucket, and `new_key_rate` admits no new key for `seconds_to_token`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub over_new_key_rate: bool,
    /// The address's network, if that has used up its `per_network` for `seconds_to_token`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub over_network: Option<IpNet>,
    /// Whether the rule prefers the address, if it has a `prefer`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preferred: Option<bool>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ChallengeStatus {
    pub rule: String,
    pub always: bool,
    /// For how long it still counts as proven, which spares it unless `always`.
    pub proven_seconds_left: f64,
}

/// For commands that change something.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Done {
    pub message: String,
    /// After a ban: the TCP connections that stay open, and with `--close`, those that it has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed: Option<u64>,
    /// After a reload.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lists: Vec<ListChange>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}
