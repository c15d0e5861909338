//! Whether the server's replies to a challenged client are sure to pass the limiter, which has to renumber them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use limiter_policy::{Policy, text::Printable};

use super::{
    problem::Problem,
    report::{DoctorReport, Status},
};
use crate::host::{
    interfaces::{Devices, Interface},
    sockets::ways_out,
};

/// `policy` is `None` if the rules are not known.
pub fn check(
    report: &mut DoctorReport,
    interfaces: &[Interface],
    policy: Option<&Policy>,
) -> Result<()> {
    if policy.is_some_and(|policy| !policy.challenges()) {
        return Ok(());
    }
    let (devices, protected) =
        (Devices::read()?, BTreeSet::from_iter(interfaces.iter().map(|it| it.index)));
    let mut widest = BTreeMap::new();
    for (destination, index) in ways_out().context("cannot list the routes")? {
        let is_covered =
            |device: &&_| protected.contains(&index) || devices.is_fed_by(device, &protected);
        if let Some(device) = devices.get(index).filter(|it| !is_covered(it)) {
            let known = widest.entry(&device.name).or_insert(destination);
            *known = std::cmp::min_by_key(*known, destination, |it| it.prefix_len());
        }
    }
    let problems = widest.into_iter().map(|(name, destination)| {
        let (name, condition) = (Printable(name), if policy.is_none() { "if a rule challenges, " } else { "" });
        Problem::new(
            format!("{condition}replies to {destination} can leave by {name}, which the agent is not attached to, and a challenged connection then hangs"),
            format!("add --iface {name}, or route each reply out of the interface that its client came in by"),
        )
    });
    report.add(Status::Warning, problems);
    Ok(())
}
