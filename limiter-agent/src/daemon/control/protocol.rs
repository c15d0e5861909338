//! What goes over the socket.

use std::time::Duration;

use ipnet::IpNet;
use limiter_policy::Origin;
use serde::{Deserialize, Serialize};

use super::reports::ListEntry;
use crate::{
    diagnose::audit::Session,
    features::{
        bans::{Choice, ListKind, Terms},
        traffic::Per,
    },
};

/// How every release starts its answer to a request that it cannot parse.
pub const UNKNOWN: &str = "the agent does not know this command";

#[derive(Debug, Deserialize, Serialize)]
pub enum Request {
    Status,
    Top(Ranking),
    TopByPassed(Ranking),
    TopByOpen(Ranking),
    Explain(IpNet),
    Refill(IpNet),
    Addition(Addition),
    Withdrawal(Withdrawal),
    Page { kind: ListKind, after: Option<IpNet> },
    Penalties,
    Prefixes(Vec<Origin>),
    Regulars { rule: Option<String> },
    Forget { rule: Option<String>, prefixes: Vec<IpNet> },
    StateDir,
    Reload { session: Option<Session>, forces: bool },
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Ranking {
    pub rule: Option<String>,
    pub per: Per,
    pub keys: usize,
}

/// Its prefixes are all different, and so are a withdrawal's.
#[derive(Debug, Deserialize, Serialize)]
pub struct Addition {
    pub kind: ListKind,
    pub prefixes: Vec<IpNet>,
    pub lasts: Option<Duration>,
    pub terms: Terms,
    pub closes: bool,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Withdrawal {
    pub kind: ListKind,
    /// `None` is every prefix.
    pub prefixes: Option<Vec<IpNet>>,
    pub choice: Choice,
}

#[derive(Deserialize, Serialize)]
pub struct Page {
    pub entries: Vec<ListEntry>,
    /// The prefix after which the next page starts.
    pub next: Option<IpNet>,
}

#[derive(Deserialize, Serialize)]
pub enum Reply<T> {
    Done(T),
    Failed(String),
    BadConfiguration(String),
}
