//! One report as text, in 80 columns.

use std::fmt::{self, Display};

use limiter_policy::text::Printable;
use unicode_truncate::UnicodeTruncateStr;

use super::history::TopReport;
use crate::daemon::control::reports::{Holder, RuleTotals, Top, TopByOpen};

const COLUMNS: usize = 80;
/// Room for the longest IPv6 prefix. Only a group's name can be longer.
const WIDEST_KEY: usize = 43;

impl Display for TopReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Refused(report) if report.keys.iter().any(|key| key.per_second.is_some()) => {
                write_keys(out, report, "REFUSED, ABOUT", "")
            }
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

/// `text`, cut to `columns` with a sign that says so.
fn clipped(text: &str, columns: usize) -> String {
    match text.unicode_truncate(columns).0 {
        whole if whole == text => text.to_owned(),
        _ => format!("{}…", text.unicode_truncate(columns - 1).0),
    }
}

fn write_line(out: &mut fmt::Formatter, line: fmt::Arguments) -> fmt::Result {
    writeln!(out, "{}", clipped(&line.to_string(), COLUMNS))
}

fn key_label(key: &str) -> String {
    clipped(&Printable(key).to_string(), WIDEST_KEY)
}

fn write_rules(out: &mut fmt::Formatter, rules: &[RuleTotals]) -> fmt::Result {
    writeln!(out, "{:>14} {:>14}  RULE", "PASSED", "REFUSED")?;
    rules.iter().try_for_each(|rule| {
        write_line(
            out,
            format_args!("{:>14} {:>14}  {}", rule.passed, rule.refused, rule_label(rule)),
        )
    })
}

impl Display for TopByOpen {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write_rules(out, &self.rules)?;
        let Some(width) = self.keys.iter().map(|key| key_label(&key.key).chars().count()).max()
        else {
            return writeln!(out, "\nNo key holds a connection.");
        };
        writeln!(out, "\n{:>14}  {:width$}  RULE", "OPEN", "KEY")?;
        self.keys.iter().try_for_each(|holder| {
            let (name, rule) = (key_label(&holder.key), Printable(&holder.rule));
            write_line(out, format_args!("{:>14}  {name:width$}  {rule}", open_label(holder)))
        })
    }
}

pub fn open_label(Holder { open, max_open, .. }: &Holder) -> String {
    max_open.map_or(open.to_string(), |most| format!("{open} of {most}"))
}

fn write_keys(out: &mut fmt::Formatter, report: &Top, heading: &str, nobody: &str) -> fmt::Result {
    write_rules(out, &report.rules_and_lists())?;
    let Some(width) = report.keys.iter().map(|key| key_label(&key.key).chars().count()).max()
    else {
        return writeln!(out, "\n{nobody}");
    };
    let has_rates = report.keys.iter().any(|key| key.per_second.is_some());
    let rates = if has_rates { "PER SECOND" } else { "" };
    writeln!(out, "\n{rates}{heading:>16}  {:width$}  RULE", "KEY")?;
    report.keys.iter().try_for_each(|key| {
        let rate = key.per_second.map(|rate| format!("{rate:>10.0}")).unwrap_or_default();
        let (name, rule) = (key_label(&key.key), key.counter());
        write_line(out, format_args!("{rate}{:>16}  {name:width$}  {rule}", key.packets.count()))?;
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
