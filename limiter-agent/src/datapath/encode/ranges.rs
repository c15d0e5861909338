//! Flattens a policy's overlapping prefixes into the kernel's sorted ranges.

use std::{collections::HashMap, net::IpAddr};

use ipnet::IpNet;
use limiter_common::{
    ranges::{Class, FAN_OUT, Listing, Node, Range, RangeV4, RangeV6, Shape},
    rule::RuleSet,
};
use limiter_policy::{Addresses, Policy};

use super::sets::rules_where;

/// Everything that names an address.
#[derive(Clone, Copy, Default, Eq, Hash, PartialEq)]
struct Mentions {
    included: RuleSet,
    excluded: RuleSet,
    preferred: RuleSet,
    groups: u64,
    allowed: bool,
    denied: bool,
}

impl Mentions {
    fn and(self, other: Self) -> Self {
        Self {
            included: self.included | other.included,
            excluded: self.excluded | other.excluded,
            preferred: self.preferred | other.preferred,
            groups: self.groups | other.groups,
            allowed: self.allowed || other.allowed,
            denied: self.denied || other.denied,
        }
    }

    /// `selective` are the rules that judge only what they include.
    fn class(self, selective: RuleSet) -> Class {
        let listing = match (self.allowed, self.denied) {
            (true, _) => Listing::ALLOWED,
            (false, true) => Listing::DENIED,
            (false, false) => Listing::UNLISTED,
        };
        Class { rules: (self.included | !selective) & !self.excluded, groups: self.groups, listing }
    }
}

type Lists<'a> = Vec<(&'a [IpNet], Mentions)>;

pub struct Tree<R> {
    pub nodes: Vec<Node<R>>,
    shape: Shape,
}

impl<R: Range> Tree<R> {
    /// From sorted starts and their classes, the lowest level first.
    fn new(mut level: Vec<(u128, u32)>) -> Self {
        let (mut nodes, mut levels) = (Vec::new(), 0);
        while levels == 0 || level.len() > 1 {
            let above = level.chunks(FAN_OUT).map(|ranges| {
                nodes.push(std::array::from_fn(|place| {
                    let (start, leads_to) = ranges[place.min(ranges.len() - 1)];
                    R::new(start, leads_to)
                }));
                (ranges[0].0, nodes.len() as u32 - 1)
            });
            (level, levels) = (above.collect(), levels + 1);
        }
        Self { shape: Shape { root: level[0].1, levels }, nodes }
    }
}

pub struct Side {
    pub v4: Tree<RangeV4>,
    pub v6: Tree<RangeV6>,
}

impl Side {
    pub fn shapes(&self) -> [Shape; 2] {
        [self.v4.shape, self.v6.shape]
    }
}

pub struct RangeTables {
    pub sources: Side,
    pub destinations: Side,
    pub classes: Vec<Class>,
    /// For each class, the rules that prefer it.
    pub preferred: Vec<RuleSet>,
}

impl RangeTables {
    pub fn of(policy: &Policy) -> Self {
        let mut indexes = HashMap::new();
        let mut side = |lists: Lists, selective| {
            let mut index_of = |mentions: Mentions| {
                let next = indexes.len() as u32;
                *indexes.entry((mentions.class(selective), mentions.preferred)).or_insert(next)
            };
            Side {
                v4: flatten(&lists, IpAddr::is_ipv4, u32::MAX.into(), &mut index_of),
                v6: flatten(&lists, IpAddr::is_ipv6, u128::MAX, &mut index_of),
            }
        };
        let sources = side(source_lists(policy), rules_where(policy, |rule| rule.from.is_some()));
        let destinations =
            side(destination_lists(policy), rules_where(policy, |rule| rule.to.is_some()));
        let mut classes = vec![Class::default(); indexes.len()];
        let mut preferred = vec![RuleSet::NONE; indexes.len()];
        for (both, index) in indexes {
            (classes[index as usize], preferred[index as usize]) = both;
        }
        Self { sources, destinations, classes, preferred }
    }
}

fn source_lists(policy: &Policy) -> Lists<'_> {
    let none = Mentions::default();
    let mut lists: Lists = vec![
        (&policy.allow, Mentions { allowed: true, ..none }),
        (&policy.deny, Mentions { denied: true, ..none }),
    ];
    for (position, group) in policy.groups.iter().enumerate() {
        let names_it = |addresses: &Addresses| addresses.groups.contains(&position);
        let included = rules_where(policy, |rule| rule.from.as_ref().is_some_and(names_it));
        let excluded = rules_where(policy, |rule| names_it(&rule.except));
        let preferred = rules_where(policy, |rule| {
            rule.prefer.as_ref().is_some_and(|it| names_it(&it.sources))
        });
        lists.push((
            &group.prefixes,
            Mentions { included, excluded, preferred, groups: 1 << position, ..none },
        ));
    }
    for (position, rule) in policy.rules.iter().enumerate() {
        let only = RuleSet::only(position);
        lists.extend(
            rule.from.iter().map(|from| (&*from.prefixes, Mentions { included: only, ..none })),
        );
        lists.extend(
            rule.prefer
                .iter()
                .map(|it| (&*it.sources.prefixes, Mentions { preferred: only, ..none })),
        );
        lists.push((&rule.except.prefixes, Mentions { excluded: only, ..none }));
    }
    lists
}

fn destination_lists(policy: &Policy) -> Lists<'_> {
    let lists = policy.rules.iter().enumerate().filter_map(|(position, rule)| {
        Some((
            rule.to.as_deref()?,
            Mentions { included: RuleSet::only(position), ..Mentions::default() },
        ))
    });
    lists.collect()
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// Two prefixes either nest or are apart, so a stack holds all those that cover the address at hand.
fn flatten<R: Range>(
    lists: &Lists,
    in_family: fn(&IpAddr) -> bool,
    last_address: u128,
    index_of: &mut impl FnMut(Mentions) -> u32,
) -> Tree<R> {
    let mut prefixes: Vec<(u128, u128, &Mentions)> = Vec::new();
    for (list, mentions) in lists {
        let own = list.iter().filter(|prefix| in_family(&prefix.addr()));
        prefixes.extend(
            own.map(|prefix| (number(prefix.network()), number(prefix.broadcast()), mentions)),
        );
    }
    prefixes.sort_unstable_by_key(|&(first, last, _)| (first, !last));

    let mut ranges: Vec<(u128, u32)> = Vec::new();
    let mut start_range = |start: u128, class: u32| {
        ranges.pop_if(|&mut (empty, _)| empty == start);
        if ranges.last().is_none_or(|&(_, same)| same != class) {
            ranges.push((start, class));
        }
    };
    let mut open = vec![(last_address, Mentions::default(), index_of(Mentions::default()))];
    start_range(0, open[0].2);
    for next in prefixes.into_iter().map(Some).chain([None]) {
        let reached = next.map_or(last_address, |(first, ..)| first);
        while let Some((last, ..)) = open.pop_if(|&mut (last, ..)| last < reached) {
            start_range(last + 1, open[open.len() - 1].2);
        }
        if let Some((first, last, mentions)) = next {
            let mentions = mentions.and(open[open.len() - 1].1);
            open.push((last, mentions, index_of(mentions)));
            start_range(first, open[open.len() - 1].2);
        }
    }
    Tree::new(ranges)
}
