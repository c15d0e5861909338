//! One report as text.

use std::fmt::{self, Display};

use limiter_policy::text::Printable;

use super::history::TopReport;
use crate::daemon::control::reports::{Holder, RuleTotals, Top, TopByOpen};

impl Display for TopReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Refused(report) => write_keys(
                out,
                report,
                "REFUSED AT LEAST",
                "`--by passed` shows who sends most.\nNo key has been refused.",
            ),
            Self::Passed(report) => write_keys(out, report, "PASSED, ABOUT", "No key has passed."),
            Self::Open(report) => report.fmt(out),
        }
    }
}

fn write_rules(out: &mut fmt::Formatter, rules: &[RuleTotals]) -> fmt::Result {
    writeln!(out, "{:>14} {:>14}  RULE", "PASSED", "REFUSED")?;
    rules.iter().try_for_each(|rule| {
        writeln!(out, "{:>14} {:>14}  {}", rule.passed, rule.refused, rule_label(rule))
    })
}

impl Display for TopByOpen {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write_rules(out, &self.rules)?;
        let Some(width) = self.keys.iter().map(|key| key.key.chars().count()).max() else {
            return writeln!(out, "\nNo key holds a connection.");
        };
        writeln!(out, "\n{:>14}  {:width$}  RULE", "OPEN", "KEY")?;
        self.keys.iter().try_for_each(|holder| {
            let (name, rule) = (Printable(&holder.key), Printable(&holder.rule));
            writeln!(out, "{:>14}  {name:width$}  {rule}", open_label(holder))
        })
    }
}

pub fn open_label(Holder { open, max_open, .. }: &Holder) -> String {
    max_open.map_or(open.to_string(), |most| format!("{open} of {most}"))
}

fn write_keys(out: &mut fmt::Formatter, report: &Top, heading: &str, nobody: &str) -> fmt::Result {
    write_rules(out, &report.rules)?;
    let Some(width) = report.keys.iter().map(|key| key.key.chars().count()).max() else {
        return writeln!(out, "\n{nobody}");
    };
    writeln!(out, "\n{heading:>16}  {:width$}  RULE", "KEY")?;
    report.keys.iter().try_for_each(|key| {
        let (name, rule) = (Printable(&key.key), Printable(&key.rule));
        writeln!(out, "{:>16}  {name:width$}  {rule}", key.packets.count())?;
        key.hosts.iter().try_for_each(|host| {
            writeln!(out, "{:>16}    from {}", host.packets.count(), host.address)
        })
    })
}

pub fn rule_label(rule: &RuleTotals) -> String {
    let challenged =
        rule.challenged.map(|count| format!(" ({count} challenged)")).unwrap_or_default();
    format!("{}{challenged}{}", Printable(&rule.name), if rule.dry_run { " (dry run)" } else { "" })
}
