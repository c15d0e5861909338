//! Why an interface will not take the program, and what to do about it.
//!
//! `doctor` and a failed attach draw on the same advice.

mod drivers;
mod facts;
mod host;
mod modes;
mod problem;
mod report;

use std::{io, path::Path};

use anyhow::Result;

use self::{
    facts::Facts,
    problem::Problem,
    report::{Report, Status},
};
use crate::{interfaces::Interface, kernel::Kernel, policy::Mode, text::Printable};

/// A clause that gives the cause and the remedy of a failed attach.
pub fn why_refused(interface: &Interface, mode: Mode, error: &io::Error) -> String {
    let facts = Facts::of(interface).unwrap_or_else(|_| Facts {
        kernel: Kernel::running(),
        name: Printable(&interface.name).to_string(),
        ..Facts::default()
    });
    let clause = |Problem { cause, remedy }| format!("{cause}; {remedy}");
    let clauses: Vec<_> = modes::refusal(&facts, mode, error).into_iter().map(clause).collect();
    clauses.join("; and ")
}

/// Attaches nothing, and changes nothing.
pub fn examine(interfaces: &[Interface], wanted: Mode, pin: Option<&Path>) -> Result<Report> {
    let mut report = Report::new();
    host::check_kernel(&mut report);
    host::check_bpffs(&mut report, pin)?;
    let is_pinned = pin.is_some_and(|folder| folder.join("layout").exists());
    let mut modes = Vec::new();
    for interface in interfaces {
        let facts = Facts::of(interface)?;
        describe(&mut report, &facts);
        let mode = match facts.limiter().filter(|_| is_pinned) {
            Some(holder) => {
                report.ok(format!(
                    "{} has a limiter ({holder}), which an agent takes over if it is this pin's",
                    facts.name
                ));
                Some(holder.mode)
            }
            None => likely_mode(&mut report, &facts, wanted),
        };
        report.forecast(&facts.name, mode);
        modes.extend(mode);
    }
    host::check_loading(&mut report, modes);
    Ok(report)
}

fn describe(report: &mut Report, facts: &Facts) {
    let Facts { name, driver, mtu, .. } = facts;
    let queues = facts.channels.map_or_else(String::new, |queues| {
        format!(", {} of {} queues", queues.transmit, queues.most_transmit)
    });
    report.ok(format!("{name}: driver {}, MTU {mtu}{queues}", Printable(driver)));
    for holder in facts.tc.iter().filter(|holder| !holder.is_limiter()) {
        report.ok(format!("{name} has a tc program ({holder}), which would run after the limiter"));
    }
    if let Some(master) = &facts.master {
        let (kind, master) = (master.kind.as_deref().unwrap_or("device"), Printable(&master.name));
        report.add(
            Status::Warning,
            [Problem::new(
                format!(
                    "{name} is a member of the {kind} {master}, and sees only part of its traffic"
                ),
                format!("give --iface for each member that faces clients, or use --iface {master}"),
            )],
        );
    }
}

/// Tries the modes in the agent's order.
fn likely_mode(report: &mut Report, facts: &Facts, wanted: Mode) -> Option<Mode> {
    let mut obstacles = Vec::new();
    let mode = wanted.candidates().iter().copied().find(|&mode| {
        let before = obstacles.len();
        obstacles.extend(modes::obstacles(facts, mode));
        obstacles.len() == before
    });
    obstacles.dedup();
    let unmentioned = |holder: &&facts::Holder| holder.mode == Mode::Tc || wanted == Mode::Tc;
    let twice = facts.limiter().filter(unmentioned).map(|holder| {
        modes::other_limiter(format!(
            "{} has a limiter ({holder}), and both would limit",
            facts.name
        ))
    });
    report.add(if mode.is_some() { Status::Warning } else { Status::Problem }, obstacles);
    report.add(Status::Warning, twice);
    if mode == Some(Mode::Native) {
        let unknown = (!drivers::is_known(facts)).then(|| {
            Problem::new(
                format!("only attaching will show whether {}'s driver has native XDP", facts.name),
                "--mode auto falls back to generic mode if it has not",
            )
        });
        let cautions = [unknown, drivers::suspicion(facts), drivers::side_effect(facts)];
        report.add(Status::Warning, cautions.into_iter().flatten());
    }
    mode
}
