//! What holds for every setting of a rule. These tests take the settings from their declaration, so
//! they cover a new one without a change here.

use std::collections::BTreeMap;

use limiter_policy::{RULE_SETTINGS, Setting};

use crate::{Folder, assert_mentions};

/// A small rule, with `setting` on line 2.
fn rule_with(setting: &Setting, value: &str) -> String {
    let mut others = BTreeMap::from([("port", 9), ("rate", 1)]);
    others.remove(setting.name);
    let others = others.iter().map(|(name, value)| format!("{name} = {value}\n"));
    format!("[[rule]]\n{} = '{value}'\n{}", setting.name, others.collect::<String>())
}

/// A setting that is declared and never parsed would be accepted.
#[test]
fn nonsense_in_any_setting_is_refused_where_it_is() {
    let folder = Folder::new();
    for setting in RULE_SETTINGS {
        let error = folder.check(rule_with(setting, &"?".repeat(2000))).expect_err(setting.name);
        assert_mentions(&error, &[&format!("limiter.toml:2: {}: ", setting.name)]);
    }
}

#[test]
fn every_setting_is_in_the_manual() {
    let manual = include_str!("../../../docs/configuration.md");
    let first_cells: Vec<_> =
        manual.lines().filter_map(|line| line.strip_prefix("| ")?.split('|').next()).collect();
    for Setting { name, .. } in RULE_SETTINGS {
        let has_row = first_cells.iter().any(|cell| cell.contains(&format!("`{name}`")));
        assert!(has_row, "docs/configuration.md has no row for {name}");
    }
}
