//! Which addresses a rule applies to, by its `from`, `except` and `to`.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;

use super::{
    model::Policy,
    prefix_set::PrefixSet,
    prefixes::{self, Addresses, Group},
    rule::Rule,
};

impl Policy {
    pub fn covers_source(&self, rule: &Rule, source: IpAddr) -> bool {
        Scope::new(self, rule).covers_source(source)
    }

    /// Whether the rule's `prefer` names it. That says nothing of regulars.
    pub fn prefers(&self, rule: &Rule, source: IpAddr) -> bool {
        rule.prefer.as_ref().is_some_and(|prefer| {
            let Addresses { prefixes, groups } = &prefer.sources;
            prefixes::holds(prefixes, source)
                || groups.iter().any(|&at| self.groups[at].contains(source))
        })
    }
}

/// One list of prefixes, ready to be searched.
enum Search<'a> {
    Linear(&'a [IpNet]),
    Binary(PrefixSet),
}

impl Search<'_> {
    fn holds(&self, address: IpAddr) -> bool {
        match self {
            Self::Linear(list) => prefixes::holds(list, address),
            Self::Binary(set) => set.holds(address),
        }
    }
}

/// The addresses in a `from` or an `except`.
struct Sources<'a> {
    prefixes: Search<'a>,
    /// In the policy's order, whatever order the rule names them in.
    groups: Vec<(&'a Group, Search<'a>)>,
}

impl<'a> Sources<'a> {
    fn group_of(&self, address: IpAddr) -> Option<&'a Group> {
        self.groups.iter().find(|(_, members)| members.holds(address)).map(|&(group, _)| group)
    }

    fn holds(&self, address: IpAddr) -> bool {
        self.prefixes.holds(address) || self.group_of(address).is_some()
    }
}

/// The addresses that one rule applies to. `allow`, `deny` and bans are not part of it.
pub struct Scope<'a> {
    from: Option<Sources<'a>>,
    except: Sources<'a>,
    to: Option<Search<'a>>,
}

impl<'a> Scope<'a> {
    /// For a few questions. It is cheap to make, and each question reads the rule's whole lists.
    pub fn new(policy: &'a Policy, rule: &'a Rule) -> Self {
        Self::with(policy, rule, Search::Linear)
    }

    /// For many questions. It sorts the rule's lists once, which may hold millions of prefixes.
    pub fn sorted(policy: &'a Policy, rule: &'a Rule) -> Self {
        Self::with(policy, rule, |list| Search::Binary(PrefixSet::new(list.iter().copied())))
    }

    fn with(policy: &'a Policy, rule: &'a Rule, search: fn(&'a [IpNet]) -> Search<'a>) -> Self {
        let sources = |Addresses { prefixes, groups }: &'a Addresses| {
            let groups = BTreeSet::from_iter(groups).into_iter().map(|&at| &policy.groups[at]);
            Sources {
                prefixes: search(prefixes),
                groups: groups.map(|group| (group, search(&group.prefixes))).collect(),
            }
        };
        Self {
            from: rule.from.as_ref().map(sources),
            except: sources(&rule.except),
            to: rule.to.as_deref().map(search),
        }
    }

    pub fn covers_source(&self, source: IpAddr) -> bool {
        self.from.as_ref().is_none_or(|from| from.holds(source)) && !self.except.holds(source)
    }

    pub fn covers_destination(&self, destination: IpAddr) -> bool {
        self.to.as_ref().is_none_or(|to| to.holds(destination))
    }

    /// Of the groups in `from` that hold `source`, the one that the policy declares first.
    pub fn group_of(&self, source: IpAddr) -> Option<&'a Group> {
        self.from.as_ref()?.group_of(source)
    }
}
