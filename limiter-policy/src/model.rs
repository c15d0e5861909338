//! What the kernel enforces.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::{
    geo::Geo,
    origin::Origin,
    prefixes::Group,
    rule::{Rule, limit::Limit},
};

#[derive(Debug, PartialEq)]
pub struct Policy {
    pub allow: Vec<IpNet>,
    pub deny: Vec<IpNet>,
    pub groups: Vec<Group>,
    pub geo: Geo,
    /// The countries and autonomous systems that it names, each with the number of its prefixes.
    pub origins: BTreeMap<Origin, usize>,
    pub rules: Vec<Rule>,
    pub replies: Limit,
    /// Lists and bans drop nothing. Each rule has its own switch.
    pub dry_run: bool,
}

impl Policy {
    pub fn holds(&self) -> bool {
        self.rules.iter().any(Rule::holds)
    }

    /// Whether some rule sends replies, from any hook.
    pub fn replies(&self) -> bool {
        self.rules.iter().any(Rule::answers)
    }

    /// Whether the main program does. Requests are answered by a TC program of their own.
    pub fn answers(&self) -> bool {
        self.rules.iter().any(|rule| rule.answers() && rule.requests.is_none())
    }

    pub fn challenges(&self) -> bool {
        self.rules.iter().any(Rule::challenges)
    }

    pub fn has_regulars(&self) -> bool {
        self.rules.iter().any(|rule| rule.regular_after().is_some())
    }

    pub fn has_caps(&self) -> bool {
        self.rules.iter().any(|rule| rule.max_open.is_some())
    }

    pub fn counts_requests(&self) -> bool {
        self.rules.iter().any(|rule| rule.requests.is_some())
    }
}
