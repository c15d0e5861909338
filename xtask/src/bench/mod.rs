//! `cargo xtask bench`: what a packet costs in this limiter, in nftables and in hashlimit.
//!
//! `rows` lists the cases. For each, `measure` puts every `subject` in a `rig` of its own, and
//! `batch` times the same `traffic` through them in turn, as `order` says. `trials` measure whatever
//! else has a figure. `report` and `chart` present the results. `hold` keeps up a row's load for a
//! profiler.
//!
//! Throughout, `builds` are the agent's binary and then, with `--beside`, the one to compare it with.

mod batch;
mod card;
mod chart;
mod footprint;
mod hold;
mod measure;
mod napi;
mod order;
mod report;
mod rig;
mod rows;
mod subject;
mod sysfs;
mod traffic;
mod trials;

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use limiter_testbed::Family;
use limiter_testbed::xdp::Mode;

use self::rows::Row;
use self::trials::TRIALS;
use crate::host;

#[derive(Args)]
pub struct Options {
    /// Measure only the case of this name, or else those whose names contain it; repeat for more
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    only: Vec<String>,
    /// Measure a packet's cost in this family only
    #[arg(long)]
    family: Option<FamilyChoice>,
    /// Measure this other limiter-agent in the same run, and show the difference
    #[arg(long, value_name = "PATH", conflicts_with_all = ["hold", "publish"])]
    beside: Option<PathBuf>,
    /// Leave out nftables and hashlimit
    #[arg(long)]
    no_rivals: bool,
    /// Measure only the cost of a packet
    #[arg(long)]
    no_trials: bool,
    /// How many turns each limiter takes
    #[arg(long, value_name = "N", default_value_t = 40, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Measure nothing, but keep one case's load on the limiter for this long
    #[arg(long, value_name = "SECONDS", requires = "only", conflicts_with = "rounds")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=600))]
    hold: Option<u64>,
    /// Record the held load's receiving with perf, into this file
    #[arg(long, value_name = "FILE", requires = "hold")]
    perf: Option<PathBuf>,
    /// Rewrite the figures in docs/performance.md, and draw docs/performance.svg
    #[arg(long, conflicts_with_all = ["only", "family", "no_rivals", "no_trials"])]
    publish: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum FamilyChoice {
    Ipv4,
    Ipv6,
}

impl Options {
    fn wants_family(&self, family: Family) -> bool {
        match self.family {
            None => true,
            Some(FamilyChoice::Ipv4) => family == Family::V4,
            Some(FamilyChoice::Ipv6) => family == Family::V6,
        }
    }
}

pub fn run(agent: &Path, options: &Options) -> Result<()> {
    let mut rows = rows::all();
    let names = rows.iter().map(Row::title).chain(TRIALS.iter().map(|trial| trial.name.to_owned()));
    let chosen = choose(names.collect(), &options.only)?;
    rows.retain(|row| chosen.contains(&row.title()) && options.wants_family(row.family));
    let mut trials: Vec<_> = TRIALS.iter().collect();
    trials.retain(|trial| !options.no_trials && chosen.iter().any(|name| name == trial.name));
    ensure!(rows.len() + trials.len() > 0, "those flags leave nothing to measure");

    if !has_tcx()? {
        eprintln!("Leaving out tc mode, which needs Linux 6.6");
        rows.retain(|row| row.mode != Mode::Tc);
    }

    if let Some(seconds) = options.hold {
        let ([row], []) = (&rows[..], &trials[..]) else {
            bail!("--hold needs one case of a packet's cost, in one family:\n{}", chosen.join("\n"))
        };
        return hold::row(agent, row, Duration::from_secs(seconds), options.perf.as_deref());
    }

    let builds: Vec<_> = [agent].into_iter().chain(options.beside.as_deref()).collect();
    let mut results = Vec::new();
    for row in rows {
        let measure = || measure::row(&builds, row, options.rounds, !options.no_rivals);
        results.push(step(&row.title(), measure)?);
    }
    let mut tables = report::markdown(&results, options.rounds)?;
    let finished = trials.iter().try_for_each(|trial| {
        tables += &report::figures(trial.name, &step(trial.name, || (trial.run)(&builds))?);
        anyhow::Ok(())
    });
    // A trial that fails does not cost the figures before it.
    println!("\n{tables}");
    finished?;
    if options.publish {
        publish(&tables, &chart::svg(&results))?;
    }
    Ok(())
}

/// Runs `work`, and shows its name and how long it took.
fn step<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    eprint!("Measuring: {name}");
    let started = Instant::now();
    let result = work();
    eprintln!(" ({:.0} s)", started.elapsed().as_secs_f64());
    result.context(name.to_owned())
}

/// A whole name chooses only itself, since some names are the start of others.
fn choose(names: Vec<String>, wanted: &[String]) -> Result<Vec<String>> {
    if wanted.is_empty() {
        return Ok(names);
    }
    let mut chosen = Vec::new();
    for text in wanted {
        let mut matching: Vec<_> = names.iter().filter(|name| name.contains(text)).collect();
        ensure!(!matching.is_empty(), "no name contains {text:?}. They are:\n{}", names.join("\n"));
        if matching.contains(&text) {
            matching = vec![text];
        }
        chosen.extend(matching.into_iter().cloned());
    }
    Ok(chosen)
}

fn has_tcx() -> Result<bool> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let version = release.split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
    Ok(version.ge([6, 6]))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_name_chooses_only_itself() {
        let names = ["one", "one, IPv6", "two"].map(String::from);
        let chosen = |text: &str| choose(names.to_vec(), &[text.to_owned()]);
        assert_eq!(chosen("one").unwrap(), ["one"]);
        assert_eq!(chosen("on").unwrap(), ["one", "one, IPv6"]);
        assert!(chosen("three").is_err());
    }
}
