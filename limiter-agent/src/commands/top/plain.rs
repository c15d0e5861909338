//! One report as text.

use std::fmt::{self, Display};

use crate::{
    control::reports::{RuleTotals, Top},
    text::Printable,
};

impl Display for Top {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{:>14} {:>14}  RULE", "PASSED", "REFUSED")?;
        for rule in &self.rules {
            writeln!(out, "{:>14} {:>14}  {}", rule.passed, rule.refused, rule_label(rule))?;
        }
        let Some(width) = self.keys.iter().map(|key| key.key.chars().count()).max() else {
            return writeln!(out, "\nNo key has been refused.");
        };
        writeln!(out, "\n{:>16}  {:width$}  RULE", "REFUSED AT LEAST", "KEY")?;
        self.keys.iter().try_for_each(|key| {
            let (name, rule) = (Printable(&key.key), Printable(&key.rule));
            writeln!(out, "{:>16}  {name:width$}  {rule}", key.refused)
        })
    }
}

pub fn rule_label(rule: &RuleTotals) -> String {
    let challenged =
        rule.challenged.map(|count| format!(" ({count} challenged)")).unwrap_or_default();
    format!("{}{challenged}{}", Printable(&rule.name), if rule.dry_run { " (dry run)" } else { "" })
}
