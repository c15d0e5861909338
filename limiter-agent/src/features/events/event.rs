//! One record.

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The fields' names are those of `--json` and of the files, so they are promises.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Event {
    pub time: Timestamp,
    pub event: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prefixes: Vec<IpNet>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proto: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// When what it reports began, if that was earlier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// When that ended, or is to end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packets: Option<u64>,
    /// How many keys or prefixes it does not name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_out: Option<u64>,
    /// The networks behind a crowd. `prefixes` has them too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub networks: Vec<NetworkShare>,
    /// The same for people.
    pub message: String,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct NetworkShare {
    pub prefix: IpNet,
    /// An estimate.
    pub packets: u64,
}

impl Event {
    pub fn new(event: &str, message: impl Into<String>) -> Self {
        Self { time: now(), event: event.into(), message: message.into(), ..Self::default() }
    }

    /// Counts the others in `left_out`.
    pub(super) fn keep_prefixes(&mut self, most: usize) {
        if self.prefixes.len() > most {
            *self.left_out.get_or_insert(0) += (self.prefixes.len() - most) as u64;
            self.prefixes = self.prefixes[..most].to_vec();
        }
    }
}

/// To the millisecond.
pub fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}
