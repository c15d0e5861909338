//! What `doctor` prints.

use std::fmt::{self, Display};

use limiter_policy::text::quoted;
use serde::Serialize;

use super::problem::Problem;

#[derive(Clone, Copy, Eq, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Ok,
    Warning,
    /// The agent would not start.
    Problem,
}

#[derive(Serialize)]
struct Finding {
    status: Status,
    message: String,
    remedy: Option<String>,
}

#[derive(Serialize)]
struct Forecast {
    name: String,
    /// `None` if no mode that was asked for would attach.
    mode: Option<String>,
}

#[derive(Serialize)]
pub struct DoctorReport {
    pub can_run: bool,
    interfaces: Vec<Forecast>,
    findings: Vec<Finding>,
}

impl DoctorReport {
    pub(super) fn new() -> Self {
        Self { can_run: true, interfaces: Vec::new(), findings: Vec::new() }
    }

    pub(super) fn ok(&mut self, message: impl Into<String>) {
        self.findings.push(Finding { status: Status::Ok, message: message.into(), remedy: None });
    }

    pub(super) fn add(&mut self, status: Status, problems: impl IntoIterator<Item = Problem>) {
        for Problem { cause, remedy } in problems {
            self.can_run &= status != Status::Problem;
            self.findings.push(Finding { status, message: cause, remedy });
        }
    }

    pub fn awaits(&mut self, name: &str) {
        let cause =
            format!("there is no interface {} yet, so the agent would wait for it", quoted(name));
        self.add(Status::Warning, [Problem::new(cause, "check the name with `ip link`")]);
    }

    pub(super) fn forecast(&mut self, name: &str, mode: Option<impl Display>) {
        if let Some(mode) = &mode {
            self.ok(format!("{name} would likely use {mode} mode"));
        }
        let mode = mode.map(|mode| mode.to_string());
        self.interfaces.push(Forecast { name: name.to_owned(), mode });
    }
}

impl Display for DoctorReport {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for Finding { status, message, remedy } in &self.findings {
            writeln!(formatter, "{status:<8} {message}")?;
            if let Some(remedy) = remedy {
                writeln!(formatter, "{:<8} remedy: {remedy}", "")?;
            }
        }
        Ok(())
    }
}
