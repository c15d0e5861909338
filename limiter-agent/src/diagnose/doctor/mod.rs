//! Why an interface will not take the program, and what to do about it.
//!
//! `doctor` and a failed attach draw on the same advice.

mod drivers;
mod facts;
mod host;
mod modes;
mod problem;
mod report;
mod routes;

use std::io;

use anyhow::Result;
use limiter_policy::{AgentSettings, Mode, Policy, text::Printable};

use self::{
    facts::Facts,
    problem::Problem,
    report::{DoctorReport, Status},
};
use crate::host::{
    interfaces::{self, Interface},
    kernel::Kernel,
};

/// A clause that gives the cause and the remedy, when the agent was given `wanted` and `mode` failed.
pub fn why_refused(interface: &Interface, [wanted, mode]: [Mode; 2], error: &io::Error) -> String {
    let facts = Facts::of(interface, wanted).unwrap_or_else(|_| Facts {
        kernel: Kernel::effective(),
        name: Printable(&interface.name).to_string(),
        ..Facts::default()
    });
    let clauses: Vec<_> =
        modes::refusal(&facts, mode, error).iter().map(Problem::to_string).collect();
    clauses.join("; and ")
}

/// What the operator of an interface that is attached in `mode` should know.
pub fn cautions(interface: &Interface, mode: Mode, policy: &Policy) -> Vec<String> {
    let name = Printable(&interface.name).to_string();
    let replies = policy.answers().then(|| interface.loses_replies(mode)).flatten();
    let replies = replies.map(|why| format!("{name}: the rules send replies, and {why}"));
    let driver = interfaces::driver(&interface.name).unwrap_or_default();
    let facts = Facts { kernel: Kernel::effective(), name, driver, ..Facts::default() };
    let reset = drivers::reset(&facts).filter(|_| mode == Mode::Native);
    replies.into_iter().chain(reset.map(|problem| problem.to_string())).collect()
}

/// Attaches nothing, and changes nothing. `policy` is `None` if the rules are not known.
pub fn examine(
    interfaces: &[Interface],
    settings: &AgentSettings,
    policy: Option<&Policy>,
) -> Result<DoctorReport> {
    let (wanted, pin) = (settings.mode, settings.pin.as_deref());
    let mut report = DoctorReport::new();
    host::check_kernel(&mut report);
    host::check_requests(&mut report, policy);
    host::check_bpffs(&mut report, pin)?;
    let is_pinned = pin.is_some_and(|folder| folder.join("layout").exists());
    let mut modes = Vec::new();
    for interface in interfaces {
        let facts = Facts::of(interface, wanted)?;
        describe(&mut report, &facts);
        let mode = match facts.limiter().filter(|_| is_pinned) {
            Some(holder) => {
                report.ok(format!(
                    "{} has a limiter ({holder}), which an agent takes over if it is this pin's",
                    facts.name
                ));
                Some(holder.mode)
            }
            None => {
                let order = interface.modes(wanted, policy.is_some_and(Policy::answers));
                likely_mode(&mut report, &facts, &order)
            }
        };
        if wanted == Mode::Auto && mode == Some(Mode::Tc) && interface.prefers_tc() {
            report.ok(format!("{} is a veth, where XDP would slow down all bulk TCP", facts.name));
            for holder in facts.xdp.iter().filter(|holder| !holder.is_limiter()) {
                report.ok(format!(
                    "{} has another XDP program ({holder}), which would run before the limiter",
                    facts.name
                ));
            }
        }
        check_replies(&mut report, interface, &facts, mode, policy);
        report.forecast(&facts.name, mode);
        modes.extend(mode);
    }
    routes::check(&mut report, interfaces, policy)?;
    host::check_loading(&mut report, modes);
    Ok(report)
}

fn describe(report: &mut DoctorReport, facts: &Facts) {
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

/// `mode` is the likely one.
fn check_replies(
    report: &mut DoctorReport,
    interface: &Interface,
    facts: &Facts,
    mode: Option<Mode>,
    policy: Option<&Policy>,
) {
    let (Some(mode), name) = (mode, &facts.name) else { return };
    let sends_replies = policy.map(Policy::answers);
    let (cause, why) = match (sends_replies, interface.loses_replies(mode)) {
        (Some(true), Some(why)) => {
            (format!("{name} may lose the rules' replies in {mode} mode"), why)
        }
        (None, Some(why)) if facts.is_auto => (
            format!(
                "if a rule sends replies, as `reject` does, {name} uses {} mode",
                facts.other_mode()
            ),
            why,
        ),
        (None, Some(why)) => {
            (format!("if a rule sends replies, {name} may lose them in {mode} mode"), why)
        }
        _ => return,
    };
    report.add(Status::Warning, [Problem::new(cause, why)]);
}

/// Tries the modes in the agent's `order`.
fn likely_mode(report: &mut DoctorReport, facts: &Facts, order: &[Mode]) -> Option<Mode> {
    let mut obstacles = Vec::new();
    let mode = order.iter().copied().find(|&mode| {
        let before = obstacles.len();
        obstacles.extend(modes::obstacles(facts, mode));
        obstacles.len() == before
    });
    obstacles.dedup();
    let unmentioned = |holder: &&facts::Holder| holder.mode == Mode::Tc || order[0] == Mode::Tc;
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
                format!("--mode auto falls back to {} mode if it has not", facts.other_mode()),
            )
        });
        let cautions = [
            unknown,
            drivers::suspicion(facts),
            drivers::side_effect(facts),
            drivers::reset(facts),
        ];
        report.add(Status::Warning, cautions.into_iter().flatten());
    } else if mode == Some(Mode::Generic) {
        let cause =
            format!("generic mode turns off GRO and LRO for all of {}'s traffic", facts.name);
        report.add(
            Status::Warning,
            [Problem::new(cause, "if it takes bulk TCP, use tc mode, from Linux 6.6 on")],
        );
    }
    mode
}
