//! The metrics, and the alerts and dashboard that read them.

use std::fs;

use anyhow::{Context, Result};
use limiter_testbed::Namespace;
use regex::Regex;
use serde_json::{Value, json};

use crate::{CONTRIB, start};

/// Prometheus adds these itself.
const TARGET_LABELS: [&str; 2] = ["instance", "job"];

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_scrape_passes_promtool_and_an_odd_name_stays_text() -> Result<()> {
    // TOML, JSON and Prometheus all spell it this way.
    const NAME: &str = r#"a \"b\" \\ c\nд 門"#;
    let (pair, agent) = start(&format!("rule = [{{ name = \"{NAME}\", port = 80, rate = 1 }}]"))?;
    pair.server.exec_with_input("promtool", "check metrics", &agent.metrics()?)?;
    assert_eq!(agent.packets(NAME, "passed")?, 0);
    let top = agent.report("top")?;
    assert_eq!(top["rules"][0]["name"], "a \"b\" \\ c\nд 門");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_alerts_fire_when_they_should() -> Result<()> {
    let mut promtool = Namespace::new()?.command("promtool");
    promtool.args(["test", "rules", &format!("{CONTRIB}/prometheus/alerts_test.yml")]);
    let output = promtool.output()?;
    assert!(output.status.success(), "{output:?}");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_shipped_queries_parse_and_name_what_a_scrape_has() -> Result<()> {
    let rule =
        "[[rule]]\nport = 80\nrate = 1\nunit = 'connections'\nchallenge = 'always'\nmax_open = 1";
    let (pair, agent) = start(&format!("redis = 'redis://127.0.0.1'\n{rule}"))?;
    let scrape = agent.metrics()?;
    let dashboard: Value =
        serde_json::from_slice(&fs::read(format!("{CONTRIB}/grafana/dashboard.json"))?)?;
    let mut rules = Vec::new();
    for panel in dashboard["panels"].as_array().context("no panels")? {
        for target in panel["targets"].as_array().context("no targets")? {
            let query = target["expr"].as_str().context("no query")?;
            assert_names_exist(&format!("{query} {}", target["legendFormat"]), &scrape)?;
            let query = query.replace("$__rate_interval", "5m");
            rules.push(json!({ "record": format!("query{}", rules.len()), "expr": query }));
        }
    }
    assert_eq!(rules.len(), 16);
    let rules = json!({ "groups": [{ "name": "dashboard", "rules": rules }] }).to_string();
    pair.server.exec_with_input("promtool", "check rules /dev/stdin", &rules)?;
    assert_names_exist(&dashboard["templating"].to_string(), &scrape)?;

    let alerts = fs::read_to_string(format!("{CONTRIB}/prometheus/alerts.yml"))?;
    let alerts = alerts.split("- alert: ").skip(1).filter(|alert| !alert.contains("expr: up{"));
    let checked: Result<Vec<_>> = alerts.map(|alert| assert_names_exist(alert, &scrape)).collect();
    assert_eq!(checked?.len(), 11);
    Ok(())
}

/// Each metric in `text` must be in the scrape, with each label and value that `text` uses.
fn assert_names_exist(text: &str, scrape: &str) -> Result<()> {
    let metrics = Regex::new(r"limiter_\w+")?;
    let matchers = Regex::new(r#"(\w+)(?:=~?|![=~])"([^"]*)""#)?;
    let mentions = Regex::new(r"(?:by|without) \(([^)]*)\)|\{\{(?: \$labels\.)?(\w+)")?;
    assert!(metrics.is_match(text), "no metric in {text}");

    let mut wanted = Vec::new();
    for (_, [label, values]) in matchers.captures_iter(text).map(|found| found.extract()) {
        wanted.extend(values.split('|').map(|value| (label, format!("{label}=\"{value}\""))));
    }
    for (_, [labels]) in mentions.captures_iter(text).map(|found| found.extract()) {
        wanted.extend(labels.split(", ").map(|label| (label, format!("{label}=\""))));
    }
    wanted.retain(|(label, _)| !TARGET_LABELS.contains(label));
    for metric in metrics.find_iter(text).map(|found| found.as_str()) {
        let series = scrape.lines().filter(|line| line.split(['{', ' ']).next() == Some(metric));
        let series = series.collect::<String>().replace('{', ",");
        assert!(!series.is_empty(), "no {metric}, for {text}");
        for (_, pair) in &wanted {
            assert!(series.contains(&format!(",{pair}")), "{metric} has no {pair}, for {text}");
        }
    }
    Ok(())
}
