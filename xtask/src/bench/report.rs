//! The results as Markdown.

use std::fs;
use std::process::Command;
use std::thread::available_parallelism;

use anyhow::{Context, Result};

use super::batch::{RESOLUTION, TIMED};
use super::footprint::Footprint;
use super::measure::{Cost, Measured};
use super::subject::{Hashlimit, Nftables};
use super::trials::Figure;
use crate::host;

pub fn markdown(results: &[Measured], rounds: u32) -> Result<String> {
    if results.is_empty() {
        return Ok(machine()? + "\n");
    }
    let mut parts = vec![
        format!("{} Medians of {rounds} rounds of {TIMED} packets.\n", machine()?),
        "Nanoseconds added to a packet:\n".to_owned(),
        table(
            "case | baseline | limiter | nftables | hashlimit | times cheaper",
            results.iter().map(cost_line),
        ),
        "The baselines that were subtracted, in nanoseconds, and in brackets the share of the \
         timed packets that each limiter counted as the case intends:\n"
            .to_owned(),
        table("case | limiter | nftables | hashlimit", results.iter().map(baseline_line)),
    ];
    let footprints: Vec<_> = results.iter().filter_map(|each| each.footprint.as_ref()).collect();
    if !footprints.is_empty() {
        parts.push("Memory and start-up:\n".to_owned());
        let lines = footprints.into_iter().flat_map(footprint_lines);
        parts.push(table("measure | `--max-keys` | figure", lines));
    }
    Ok(parts.join("\n"))
}

pub fn figures(name: &str, figures: &[Figure]) -> String {
    let line = |Figure { what, value, unit }: &Figure| {
        let decimals = if value.fract() == 0.0 || *value >= 100.0 {
            0
        } else if *value >= 10.0 {
            1
        } else {
            2
        };
        format!("{what} | {value:.decimals$} {unit}")
    };
    format!("\n{}", table(&format!("{name} | figure"), figures.iter().map(line)))
}

/// Replaces the marked part of `page` with `tables`.
pub fn splice(page: &str, tables: &str) -> Result<String> {
    const START: &str = "<!-- bench -->";
    const END: &str = "<!-- /bench -->";
    let (before, rest) = page.split_once(START).context(format!("the page has no {START}"))?;
    let (_, after) = rest.split_once(END).context(format!("the page has no {END}"))?;
    Ok(format!("{before}{START}\n{tables}{END}{after}"))
}

fn table(heading: &str, lines: impl Iterator<Item = String>) -> String {
    let rule = "---|".repeat(heading.split('|').count());
    let body: String = lines.map(|line| format!("| {line} |\n")).collect();
    format!("| {heading} |\n|{rule}\n{body}")
}

fn cost_line(result: &Measured) -> String {
    let cheapest = result.rivals.iter().map(|cost| cost.added).reduce(f64::min);
    format!(
        "{} | {} | {} | {}",
        result.row.title(),
        result.row.fate.baseline(),
        subject_cells(result, |cost| nanoseconds(cost.added)),
        cheapest.map(|rival| times_cheaper(result.limiter.added, rival)).unwrap_or_default(),
    )
}

pub fn nanoseconds(added: f64) -> String {
    match added {
        ..RESOLUTION => format!("under {RESOLUTION}"),
        ..20.0 => format!("{added:.1}"),
        _ => format!("{added:.0}"),
    }
}

/// A cost below the resolution is noise, and gives a bound at best.
fn times_cheaper(limiter: f64, rival: f64) -> String {
    match (limiter >= RESOLUTION, rival >= RESOLUTION) {
        (true, true) => format!("{:.1}", rival / limiter),
        (false, true) => format!("over {}", (rival / RESOLUTION).floor()),
        (_, false) => String::new(),
    }
}

fn baseline_line(result: &Measured) -> String {
    let cell = |cost: &Cost| format!("{:.0} ({:.2}%)", cost.baseline, 100.0 * cost.share);
    format!("{} | {}", result.row.title(), subject_cells(result, cell))
}

fn subject_cells(result: &Measured, cell: impl Fn(&Cost) -> String) -> String {
    let rival = |name| result.rivals.iter().find(|cost| cost.subject == name);
    let costs = [Some(&result.limiter), rival(Nftables::NAME), rival(Hashlimit::NAME)];
    costs.map(|cost| cost.map(&cell).unwrap_or_default()).join(" | ")
}

fn footprint_lines(footprint: &Footprint) -> [String; 4] {
    let keys = footprint.max_keys;
    let megabytes = |bytes| bytes as f64 / 1e6;
    let bytes_a_key = footprint.kernel_bytes as f64 / keys as f64;
    let seconds = footprint.time_to_ready.as_secs_f64();
    [
        ("kernel memory for each key", bytes_a_key, "bytes", 0),
        ("agent, resident", megabytes(footprint.resident_bytes), "MB", 1),
        ("agent, peak", megabytes(footprint.peak_resident_bytes), "MB", 1),
        ("time to ready", seconds, "s", 2),
    ]
    .map(|(name, figure, unit, decimals)| format!("{name} | {keys} | {figure:.decimals$} {unit}"))
}

fn machine() -> Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let version = |program| host::output(Command::new(program).arg("--version"));
    Ok(format!(
        "{model}, {} CPUs, Linux {}, {}, {}.",
        available_parallelism()?,
        kernel.trim(),
        version("nft")?,
        version("iptables")?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_lost_in_noise_gives_no_ratio() {
        assert_eq!(times_cheaper(20.0, 201.0), "10.1");
        assert_eq!(times_cheaper(0.0, 201.0), "over 100");
        assert_eq!(times_cheaper(-1.0, 201.0), "over 100");
        assert_eq!(times_cheaper(20.0, -1.0), "");
    }

    #[test]
    fn publishing_replaces_only_the_marked_part() {
        let page = "intro\n<!-- bench -->\nold\n<!-- /bench -->\nmethod\n";
        assert_eq!(splice(page, "new\n").unwrap(), page.replace("old", "new"));
        assert!(splice("intro\n<!-- bench -->\nmethod\n", "new\n").is_err());
    }
}
