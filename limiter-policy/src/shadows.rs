//! Rules that another rule makes useless. Every rule that fits a packet applies, so a generous one lifts no
//! stricter one, whichever comes first.

use ipnet::IpNet;

use super::{
    model::Policy,
    prefix_set::PrefixSet,
    prefixes::Addresses,
    rule::{Rule, choices::KeyBy, limit::Unit},
};
use crate::text::{self, quoted};

const MOST_SPELLED_OUT: usize = 8;

impl Policy {
    pub(super) fn shadowed(&self) -> impl Iterator<Item = String> {
        self.rules.iter().enumerate().filter_map(|(position, rule)| {
            let shadows = |&(other_position, other): &(usize, &Rule)| {
                other_position != position
                    && is_as_strict(other, rule)
                    // An earlier rule may be there for what it does to those who go far over.
                    && (other_position < position || !(is_as_strict(rule, other) || acts_otherwise(rule, other)))
                    && self.covers(other, rule)
            };
            let (_, other) = self.rules.iter().enumerate().find(shadows)?;
            let (name, stricter) = (quoted(&rule.name), quoted(&other.name));
            let bursts = rule.limit.zip(other.limit).map(|(own, it)| (own.meter.capacity(), it.meter.capacity()));
            let fault = match bursts {
                Some((own, theirs)) if own < theirs => "can never keep up its rate",
                _ => "does nothing",
            };
            let cure = self.cure(rule, other);
            Some(format!("rule {name} {fault}: rule {stricter} also applies to all of its traffic, and allows no more; {cure}"))
        })
    }

    fn cure(&self, rule: &Rule, other: &Rule) -> String {
        let stricter = quoted(&other.name);
        let Some(from) = rule.from.as_ref().filter(|&from| other.from.as_ref() != Some(from))
        else {
            return match rule.ports == other.ports {
                true => format!("remove it, or narrow or loosen rule {stricter}"),
                false => format!("take {} out of rule {stricter}", rule.ports),
            };
        };
        let both = [&other.except, from];
        let groups =
            both.iter().flat_map(|it| &it.groups).map(|&group| self.groups[group].name.clone());
        let prefixes = both.iter().flat_map(|it| &it.prefixes).map(text::prefix);
        let items: Vec<_> =
            groups.chain(prefixes).take(MOST_SPELLED_OUT + 1).map(|it| quoted(&it)).collect();
        let cure = match items.len() {
            ..=MOST_SPELLED_OUT => {
                format!("give rule {stricter} `except = [{}]`", items.join(", "))
            }
            _ => format!("add what it has in `from` to the `except` of rule {stricter}"),
        };
        let is_wider = (&other.ports, &other.to, other.protocols, &other.requests)
            != (&rule.ports, &rule.to, rule.protocols, &rule.requests)
            || other.effects().filters != rule.effects().filters;
        if is_wider {
            format!(
                "{cure}, and limit those sources in another rule where only {stricter} applies now"
            )
        } else {
            cure
        }
    }

    fn expand<'a>(&'a self, addresses: &'a Addresses) -> impl Iterator<Item = &'a IpNet> + Clone {
        addresses
            .groups
            .iter()
            .flat_map(|&group| &self.groups[group].prefixes)
            .chain(&addresses.prefixes)
    }

    /// Whether `wider` fits every packet that `rule` does.
    fn covers(&self, wider: &Rule, rule: &Rule) -> bool {
        let set = |addresses| PrefixSet::new(self.expand(addresses).copied());
        let fits_sources = || {
            let (left_out, own_left_out) = (set(&wider.except), set(&rule.except));
            let Some(from) = &rule.from else {
                return wider.from.is_none()
                    && self.expand(&wider.except).all(|it| own_left_out.covers(it));
            };
            let sources = wider.from.as_ref().map(set);
            self.expand(from)
                .all(|it| !left_out.meets(it) && sources.as_ref().is_none_or(|set| set.covers(it)))
        };
        let fits_destinations = || {
            wider.to.as_ref().is_none_or(|to| {
                let to = PrefixSet::new(to.iter().copied());
                rule.to.as_ref().is_some_and(|own| own.iter().all(|it| to.covers(it)))
            })
        };
        rule.ports.without(&wider.ports).is_none()
            && wider.protocols.contains_all(rule.protocols)
            && filters_cover(wider, rule)
            && fits_destinations()
            && fits_sources()
    }
}

/// Whether each filter of `wider`, such as its methods, fits all that the same filter of `rule` does.
fn filters_cover(wider: &Rule, rule: &Rule) -> bool {
    let mut pairs = wider.effects().filters.into_iter().zip(rule.effects().filters);
    pairs.all(|(wider, own)| {
        wider.is_empty() || (!own.is_empty() && own.iter().all(|item| wider.contains(item)))
    })
}

fn acts_otherwise(rule: &Rule, other: &Rule) -> bool {
    rule.penalty > other.penalty || rule.action != other.action
}

/// Whether whatever `other` admits is within all that `rule` is for.
fn is_as_strict(other: &Rule, rule: &Rule) -> bool {
    let shares_more = other.key == KeyBy::All
        || (other.key == rule.key
            && other.header() == rule.header()
            && other.ipv4_prefix <= rule.ipv4_prefix
            && other.ipv6_prefix <= rule.ipv6_prefix);
    let bounds_rate = rule.limit.is_none_or(|own| {
        other.limit.is_some_and(|limit| {
            // Of two rules for the same sources, the faster may be there for its smaller burst.
            let is_exception = rule.from.is_some() && rule.from != other.from;
            limit.unit == own.unit
                && limit.rate.per_second() <= own.rate.per_second()
                && (limit.meter.capacity() <= own.meter.capacity()
                    || (is_exception && limit.rate.per_second() < own.rate.per_second()))
        })
    });
    let bounds_open =
        rule.max_open.is_none_or(|own| other.max_open.is_some_and(|most| most <= own));
    let bounds_networks = other.key == KeyBy::All
        || rule
            .per_network
            .filter(|_| rule.limits_networks() != [false; 2])
            .is_none_or(|own| other.per_network.is_some_and(|it| it.times <= own.times));
    let blocks = other.block.is_some_and(|unit| unit == Unit::Packets || unit == rule.unit());
    if blocks && !other.dry_run && rule.block.is_none() {
        return true;
    }
    let does_more =
        || rule.effects().does_more_than_limit || (rule.shared.is_some() && other.shared.is_none());
    !other.dry_run && shares_more && bounds_rate && bounds_open && bounds_networks && !does_more()
}
