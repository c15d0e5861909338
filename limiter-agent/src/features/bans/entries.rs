//! What is banned or allowed, by whom, and how a change alters that. Each owner's entry stands alone.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ipnet::IpNet;
use limiter_policy::{Ports, Services};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{datapath::ListKind, host::boot};

pub const DEFAULT_OWNER: &str = "cli";

/// Milliseconds since this boot, so a step of the wall clock does not move it.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct End(pub i64);

impl End {
    pub const NEVER: Self = Self(i64::MAX);

    pub fn after(time: Duration) -> Self {
        boot::uptime().saturating_add(time).as_millis().try_into().map_or(Self::NEVER, Self)
    }

    pub fn now() -> Self {
        Self::after(Duration::ZERO)
    }

    /// `None` if it never comes.
    pub fn time_from(self, now: Self) -> Option<Duration> {
        let left = self.0.saturating_sub(now.0).try_into().unwrap_or(0);
        (self != Self::NEVER).then(|| Duration::from_millis(left))
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Terms {
    pub by: String,
    /// `None` is every IP packet.
    pub services: Option<Services>,
    pub reason: Option<String>,
}

impl Default for Terms {
    fn default() -> Self {
        Self { by: DEFAULT_OWNER.into(), services: None, reason: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct OwnerEntry {
    pub end: End,
    pub terms: Arc<Terms>,
}

/// All of one prefix. No two have the same owner and ports.
pub type Held = SmallVec<[OwnerEntry; 1]>;
pub type Entries = BTreeMap<(ListKind, IpNet), Held>;

/// Which entries a removal is about. `None` is any.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Choice {
    pub by: Option<String>,
    /// These are taken out of the bans that name ports. A ban of every IP packet stays.
    pub ports: Option<Ports>,
}

#[derive(Clone, Debug)]
pub enum Edit {
    /// It replaces one with the same owner and ports.
    Add(OwnerEntry),
    Remove(Choice),
}

#[derive(Clone, Debug)]
pub struct Change {
    pub kind: ListKind,
    pub prefixes: Vec<IpNet>,
    pub edit: Edit,
}

fn is_same(a: &OwnerEntry, b: &OwnerEntry) -> bool {
    (&a.terms.by, &a.terms.services) == (&b.terms.by, &b.terms.services)
}

impl Edit {
    pub fn apply(&self, held: &mut Held) {
        match self {
            Self::Add(entry) => {
                held.retain(|old| !is_same(old, entry));
                held.push(entry.clone());
            }
            Self::Remove(choice) => {
                let mut left: Held = held.drain(..).filter_map(|old| choice.leaves(old)).collect();
                // Two may have come down to the same ports, and then the longer one stands.
                left.sort_by_key(|entry| std::cmp::Reverse(entry.end));
                for entry in left {
                    if !held.iter().any(|kept| is_same(kept, &entry)) {
                        held.push(entry);
                    }
                }
            }
        }
        held.sort_by(|a, b| (&a.terms.by, a.end).cmp(&(&b.terms.by, b.end)));
    }
}

impl Choice {
    fn leaves(&self, entry: OwnerEntry) -> Option<OwnerEntry> {
        match (&self.ports, &entry.terms.services) {
            _ if self.by.as_ref().is_some_and(|by| *by != entry.terms.by) => Some(entry),
            (None, _) => None,
            (Some(lifted), Some(banned)) if lifted.overlaps(&banned.ports) => {
                let left = Services::new(banned.ports.without(lifted)?, banned.protocols());
                let terms = Terms { services: Some(left), ..(*entry.terms).clone() };
                Some(OwnerEntry { terms: terms.into(), ..entry })
            }
            (Some(_), _) => Some(entry),
        }
    }
}

pub fn store(entries: &mut Entries, key: (ListKind, IpNet), held: Held) {
    if held.is_empty() {
        entries.remove(&key);
    } else {
        entries.insert(key, held);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(edits: &[(&str, &str, Option<i64>)]) -> Vec<String> {
        let mut held = Held::new();
        for &(by, ports, end) in edits {
            let ports = (!ports.is_empty()).then(|| ports.parse().unwrap());
            let edit = match end {
                Some(end) => {
                    let services = ports.map(|ports| Services::new(ports, Default::default()));
                    let terms = Terms { by: by.into(), services, reason: None };
                    Edit::Add(OwnerEntry { end: End(end), terms: terms.into() })
                }
                None => Edit::Remove(Choice { by: (!by.is_empty()).then(|| by.into()), ports }),
            };
            edit.apply(&mut held);
        }
        let ports = |entry: &OwnerEntry| {
            entry.terms.services.clone().map(|it| String::from(it.ports)).unwrap_or_default()
        };
        held.iter()
            .map(|entry| format!("{}:{}:{}", entry.terms.by, ports(entry), entry.end.0))
            .collect()
    }

    #[test]
    fn an_owner_changes_only_its_own_entry() {
        let both = [("a", "", Some(300)), ("b", "", Some(9)), ("b", "", Some(6))];
        assert_eq!(after(&both), ["a::300", "b::6"]);
        assert_eq!(after(&[&both[..], &[("b", "", None)]].concat()), ["a::300"]);
        assert!(after(&[&both[..], &[("", "", None)]].concat()).is_empty());
    }

    #[test]
    fn lifting_a_port_leaves_the_others_and_any_ban_of_all() {
        let edits = [("a", "22,80-82", Some(5)), ("a", "22", Some(7)), ("b", "", Some(1))];
        assert_eq!(
            after(&[&edits[..], &[("", "81", None)]].concat()),
            ["a:22,80,82:5", "a:22:7", "b::1"]
        );
        assert_eq!(after(&[&edits[..], &[("", "80-90", None)]].concat()), ["a:22:7", "b::1"]);
        assert_eq!(after(&[&edits[..], &[("", "any", None)]].concat()), ["b::1"]);
    }
}
