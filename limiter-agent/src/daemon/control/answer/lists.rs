//! Changing bans and allowances, and saying what has come of it. It is the same with no agent.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
use ipnet::IpNet;
use limiter_policy::{
    Policy,
    text::{self, counted, quoted},
};

use crate::{
    daemon::control::{
        protocol::{Addition, Page, Withdrawal},
        reports::ListEntry,
    },
    features::{
        bans::{self, Bans, Choice, DEFAULT_OWNER, ListKind, Listed, Terms},
        events::{self, Event, Log, Stream},
    },
};

/// More than this are only counted.
const MOST_NAMED: usize = 4;

pub struct Lists<'a> {
    pub bans: &'a mut Bans,
    pub events: &'a Log,
    /// `None` with no agent.
    pub policy: Option<&'a Policy>,
}

pub fn entry(Listed { prefix, time_left, terms }: Listed) -> ListEntry {
    let Terms { by, services, reason } = (*terms).clone();
    ListEntry {
        prefix,
        seconds_left: time_left.as_ref().map(Duration::as_secs_f64),
        by,
        services,
        reason,
    }
}

pub fn page((listed, next): bans::Page) -> Page {
    Page { entries: listed.into_iter().map(entry).collect(), next }
}

fn named(prefixes: &[IpNet]) -> String {
    match prefixes.len() {
        1..=MOST_NAMED => text::listed(prefixes.iter().map(text::prefix), "and"),
        count => counted(count as u64, "prefix"),
    }
}

/// The first of `wider` that holds one of `prefixes`, with that one.
fn first_cover(
    prefixes: &[IpNet],
    wider: impl IntoIterator<Item = IpNet>,
) -> Option<(IpNet, IpNet)> {
    let mut wider = wider.into_iter().peekable();
    wider.peek()?;
    let sorted = BTreeSet::from_iter(prefixes.iter().copied());
    wider.find_map(|wide| {
        Some((*sorted.range(wide..).next().filter(|&it| wide.contains(it))?, wide))
    })
}

impl Lists<'_> {
    pub fn allowed(&self) -> impl Iterator<Item = IpNet> {
        let commanded = self.bans.page(ListKind::Allowance, None, usize::MAX).0.into_iter();
        commanded.map(|it| it.prefix).chain(self.policy.iter().flat_map(|it| &it.allow).copied())
    }

    pub fn add(
        &mut self,
        Addition { kind, prefixes, lasts, terms, .. }: &Addition,
    ) -> Result<String> {
        if *kind == ListKind::Ban
            && let Some((prefix, allowed)) = first_cover(prefixes, self.allowed())
        {
            bail!(
                "{} is allowed, by {}; end that with `unallow` or in the configuration first",
                text::prefix(&prefix),
                text::prefix(&allowed)
            );
        }
        self.bans.add(*kind, prefixes, *lasts, terms.clone())?;
        let (verb, event) =
            if *kind == ListKind::Ban { ("banned", "ban") } else { ("allowed", "allow") };
        let mut message = format!("{verb} {}", named(prefixes));
        message.extend(terms.services.iter().map(|services| format!(" from {services}")));
        message.extend(lasts.map(|lasts| format!(" for {}", text::duration(lasts))));
        let reason = terms.reason.iter().map(|reason| format!(": {reason}"));
        let event = Event {
            prefixes: prefixes.clone(),
            by: Some(terms.by.clone()),
            ports: terms.services.clone().map(|it| it.ports.into()),
            proto: terms.services.as_ref().and_then(|it| it.proto()).map(String::from),
            reason: terms.reason.clone(),
            until: lasts.map(|lasts| events::now() + lasts),
            ..Event::new(event, format!("{message}, by {}{}", terms.by, String::from_iter(reason)))
        };
        self.events.add(Stream::Bans, event);
        if terms.by != DEFAULT_OWNER {
            message += &format!(", by {}", quoted(&terms.by));
        }
        if *kind == ListKind::Ban && self.policy.is_some_and(|policy| policy.dry_run) {
            message += " (a dry run: nothing is dropped or closed)";
        }
        Ok(message)
    }

    pub fn remove(&mut self, Withdrawal { kind, prefixes, choice }: &Withdrawal) -> Result<String> {
        let removal = self.bans.remove(*kind, prefixes.as_deref(), choice.clone())?;
        let prefixes = prefixes.as_deref().unwrap_or_default();
        let Choice { by, ports } = choice;
        let scope = ports.iter().map(|ports| format!(" from {ports}"));
        let scope: String =
            scope.chain(by.iter().map(|by| format!(" by {}", quoted(by)))).collect();
        let mut message = match &removal.prefixes[..] {
            [] if prefixes.is_empty() => format!("there was no {kind}{scope}"),
            [] if prefixes.len() > MOST_NAMED => {
                format!("there was no {kind}{scope} of any of the {}", named(prefixes))
            }
            [] => format!("there was no {kind} of {}{scope}", named(prefixes)),
            removed => format!("removed the {kind} of {}{scope}", named(removed)),
        };
        if !removal.prefixes.is_empty() {
            let event = Event {
                prefixes: removal.prefixes,
                by: by.clone(),
                ports: ports.clone().map(String::from),
                ..Event::new(if *kind == ListKind::Ban { "unban" } else { "unallow" }, &message)
            };
            self.events.add(Stream::Bans, event);
        }
        if let Some(still) = self.still_covered(*kind, prefixes) {
            message = format!("{still} ({message})");
        }
        message.extend(removal.unstored.map(|error| {
            format!("; this is in force but not stored, so a restart before the disk has room undoes it: {error:#}")
        }));
        Ok(message)
    }

    fn still_covered(&self, kind: ListKind, prefixes: &[IpNet]) -> Option<String> {
        let (state, list) =
            if kind == ListKind::Ban { ("banned", "deny") } else { ("allowed", "allow") };
        if let Some((prefix, Listed { prefix: wider, terms, .. })) = prefixes
            .iter()
            .find_map(|&prefix| Some((prefix, self.bans.covering(kind, prefix).next()?)))
        {
            let ports: String = terms.services.iter().map(|it| format!(" from {it}")).collect();
            let (prefix, wider, by) =
                (text::prefix(&prefix), text::prefix(&wider), quoted(&terms.by));
            return Some(format!(
                "{prefix} is still {state}{ports}: the {kind} of {wider} by {by} still covers it"
            ));
        }
        let configured = self
            .policy
            .map(|policy| if kind == ListKind::Ban { &policy.deny } else { &policy.allow });
        let (prefix, wider) = first_cover(prefixes, configured?.iter().copied())?;
        let prefix = text::prefix(&prefix);
        Some(format!(
            "{prefix} is still {state}: {list} in the configuration still covers it, by {wider}"
        ))
    }
}
