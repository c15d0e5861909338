//! Which interfaces the names and patterns of `iface` stand for, at this moment.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use glob::Pattern;
use limiter_policy::AgentSettings;

use super::{
    details::{Details, Devices},
    interface::{Framing, Interface},
    tap,
};

/// By name. A name or a pattern that stands for nothing has `None`.
pub type Selection = BTreeMap<String, Result<Option<Interface>>>;

fn pattern(spec: &str) -> Option<Pattern> {
    spec.contains(['*', '?', '[']).then(|| Pattern::new(spec).ok()).flatten()
}

pub fn is_pattern(spec: &str) -> bool {
    pattern(spec).is_some()
}

/// Whether the agent carries on without an interface that is absent.
pub fn is_awaited(settings: &AgentSettings) -> bool {
    settings.wait_for_iface || settings.interfaces.iter().any(|spec| is_pattern(spec))
}

pub fn select(specs: &[String]) -> Result<Selection> {
    let (mut selection, mut named, mut patterns) = (Selection::new(), BTreeSet::new(), Vec::new());
    for spec in specs {
        match (Interface::find(spec), pattern(spec)) {
            (Ok(None), Some(pattern)) => patterns.push(pattern),
            (Err(error), Some(_)) => return Err(error),
            // An interface may have several names.
            (Ok(Some(found)), _) if !named.insert(found.index) => {}
            (found, _) => drop(selection.insert(spec.clone(), found)),
        }
    }
    if patterns.is_empty() {
        return Ok(selection);
    }
    let devices = Devices::read()?;
    let matched =
        devices.iter().filter(|it| patterns.iter().any(|pattern| pattern.matches(&it.name)));
    let mut matched: Vec<_> = matched.filter_map(as_match).collect();
    for pattern in &patterns {
        if !matched.iter().any(|interface| pattern.matches(&interface.name)) {
            selection.insert(pattern.to_string(), Ok(None));
        }
    }
    // A packet would pay on each. So a bond gives way to all of its members, and some give way to it.
    let with_named = |matched: &[Interface]| -> BTreeSet<_> {
        matched.iter().map(|it| it.index).chain(named.iter().copied()).collect()
    };
    let chosen = with_named(&matched);
    let uppers: BTreeSet<_> =
        chosen.iter().flat_map(|&index| devices.above(index)).map(|it| it.index).collect();
    let is_fed = |index| {
        uppers.contains(&index)
            && devices.get(index).is_some_and(|it| devices.is_fed_by(it, &chosen))
    };
    matched.retain(|interface| !named.contains(&interface.index) && !is_fed(interface.index));
    let chosen = with_named(&matched);
    let has_chosen_master =
        |index| devices.get(index).and_then(|it| it.master).is_some_and(|it| chosen.contains(&it));
    let matched = matched.into_iter().filter(|interface| !has_chosen_master(interface.index));
    selection.extend(matched.map(|interface| (interface.name.clone(), Ok(Some(interface)))));
    Ok(selection)
}

/// `None` for one that only its own name selects.
fn as_match(device: &Details) -> Option<Interface> {
    let Details { name, index, hardware_type, .. } = device;
    let is_own = device.is_one_of(&["tun"]) && name.starts_with(tap::NAME);
    let framing = Framing::of(*hardware_type).filter(|_| !device.is_loopback() && !is_own)?;
    Some(Interface { name: name.clone(), index: *index, framing })
}
