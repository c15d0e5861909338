//! `cargo xtask bench`: what a packet costs in this limiter, in nftables and in hashlimit.
//!
//! `rows` lists the cases. For each, `measure` puts every `subject` behind a veth of its own and
//! sends them the same `traffic` in turn. `trials` measure whatever else has a figure. `report` and `chart` present the results.

mod chart;
mod footprint;
mod measure;
mod netfilter;
mod report;
mod rows;
mod subject;
mod traffic;
mod trials;

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::host;

#[derive(Args)]
pub struct Options {
    /// Measure only the cases whose names contain this
    #[arg(long, value_name = "SUBSTRING")]
    only: Option<String>,
    /// How many times each subject is sent a batch
    #[arg(long, value_name = "N", default_value_t = 40, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Rewrite the figures in docs/performance.md, and draw docs/performance.svg
    #[arg(long, conflicts_with = "only")]
    publish: bool,
}

pub fn run(agent: &Path, options: &Options) -> Result<()> {
    let wanted = options.only.as_deref().unwrap_or_default();
    let rows: Vec<_> = rows::ROWS.iter().filter(|row| row.name.contains(wanted)).collect();
    let trials: Vec<_> =
        trials::TRIALS.iter().filter(|trial| trial.name.contains(wanted)).collect();
    let names =
        rows::ROWS.iter().map(|row| row.name).chain(trials::TRIALS.iter().map(|trial| trial.name));
    let names = names.collect::<Vec<_>>().join("\n");
    ensure!(rows.len() + trials.len() > 0, "no name contains {wanted:?}. They are:\n{names}");

    let mut results = Vec::new();
    for row in rows {
        eprintln!("Measuring: {}", row.name);
        results.push(measure::row(agent, row, options.rounds).context(row.name)?);
    }
    let mut tables = report::markdown(&results, options.rounds)?;
    for trial in trials {
        eprintln!("Measuring: {}", trial.name);
        tables += &report::figures(trial.name, &(trial.run)(agent).context(trial.name)?);
    }
    println!("\n{tables}");
    if options.publish {
        publish(&tables, &chart::svg(&results))?;
    }
    Ok(())
}

fn publish(tables: &str, svg: &str) -> Result<()> {
    let page = host::workspace().join("docs/performance.md");
    let text = fs::read_to_string(&page).with_context(|| page.display().to_string())?;
    fs::write(&page, report::splice(&text, tables)?)?;

    let chart = page.with_extension("svg");
    fs::write(&chart, svg)?;
    // This runs as root, in a checkout that is the user's.
    let owner = page.metadata()?;
    chown(&chart, Some(owner.uid()), Some(owner.gid()))?;
    eprintln!("Wrote {} and {}", page.display(), chart.display());
    Ok(())
}
