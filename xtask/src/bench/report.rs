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
    let (costs, figures) = match results[0].limiters.len() {
        1 => ("limiter", "figure"),
        _ => ("limiter | beside | difference", "limiter | beside"),
    };
    let mut parts =
        vec![format!("{} Medians of {rounds} rounds of {TIMED} packets.\n", machine()?)];
    let (whole, added): (Vec<_>, _) = results.iter().partition(|result| result.row.as_from_card);
    if !whole.is_empty() {
        parts.push(
            "The whole cost of a packet in nanoseconds, with frames as from a card:\n".to_owned(),
        );
        let heading = format!(
            "case | {costs} | nftables | hashlimit | times cheaper | XDP that does no work"
        );
        let floor = |result: &Measured| nanoseconds(result.limiters[0].baseline);
        let line = |result| format!("{} | {}", cost_line(result, |cost| cost.whole), floor(result));
        parts.push(table(&heading, whole.into_iter().map(line)));
    }
    if !added.is_empty() {
        parts.push("Nanoseconds that each limiter adds to a bare drop, or for an admitted packet to a bare pass:\n".to_owned());
        let heading = format!("case | {costs} | nftables | hashlimit | times cheaper");
        parts.push(table(
            &heading,
            added.into_iter().map(|result| cost_line(result, |cost| cost.added)),
        ));
    }
    let lines: Vec<_> = results.iter().flat_map(|each| footprint_lines(&each.footprints)).collect();
    if !lines.is_empty() {
        parts.push("Memory and start-up:\n".to_owned());
        parts.push(table(&format!("measure | `--max-keys` | {figures}"), lines.into_iter()));
    }
    Ok(parts.join("\n"))
}

/// A trial's table. `builds` holds the same figures, in the same order, for each build.
pub fn figures(name: &str, builds: &[Vec<Figure>]) -> String {
    let line = |(index, first): (usize, &Figure)| {
        let mut cells = vec![first.what.clone()];
        cells.extend(builds.iter().map(|figures| figure_cell(&figures[index])));
        if let [_, beside] = builds {
            cells.push(difference(first.value, beside[index].value));
        }
        cells.join(" | ")
    };
    let columns = if builds.len() == 1 { "figure" } else { "limiter | beside | difference" };
    format!("\n{}", table(&format!("{name} | {columns}"), builds[0].iter().enumerate().map(line)))
}

fn figure_cell(Figure { value, unit, .. }: &Figure) -> String {
    let decimals = if value.fract() == 0.0 || *value >= 100.0 {
        0
    } else if *value >= 10.0 {
        1
    } else {
        2
    };
    format!("{value:.decimals$} {unit}")
}

/// How far the agent's figure is above that of the build beside it, such as `+1.5 (+10%)`.
fn difference(agent: f64, beside: f64) -> String {
    let above = agent - beside;
    let decimals = if beside.abs() < 10.0 { 2 } else { 1 };
    if beside > 0.0 {
        format!("{above:+.decimals$} ({:+.0}%)", 100.0 * above / beside)
    } else {
        format!("{above:+.decimals$}")
    }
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

fn cost_line(result: &Measured, figure: fn(&Cost) -> f64) -> String {
    let cell = |cost: &Cost| nanoseconds(figure(cost));
    let mut cells = vec![result.row.case()];
    cells.extend(result.limiters.iter().map(cell));
    if let [agent, beside] = &result.limiters[..] {
        cells.push(difference(figure(agent), figure(beside)));
    }
    cells.extend(rival_cells(result, cell));
    let cheapest = result.rivals.iter().map(figure).reduce(f64::min);
    let ratio = cheapest.map(|rival| times_cheaper(figure(&result.limiters[0]), rival));
    cells.push(ratio.unwrap_or_default());
    cells.join(" | ")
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

/// A rival that was left out has an empty cell.
fn rival_cells(result: &Measured, cell: impl Fn(&Cost) -> String) -> [String; 2] {
    let rival = |name| result.rivals.iter().find(|cost| cost.subject == name);
    [Nftables::NAME, Hashlimit::NAME].map(|name| rival(name).map(&cell).unwrap_or_default())
}

/// A line for each measure, with a cell for each build.
fn footprint_lines(builds: &[Footprint]) -> Vec<String> {
    let Some(Footprint { max_keys, .. }) = builds.first() else { return Vec::new() };
    let line = |name: &str, cell: &dyn Fn(&Footprint) -> String| {
        format!("{name} | {max_keys} | {}", Vec::from_iter(builds.iter().map(cell)).join(" | "))
    };
    let megabytes = |bytes| format!("{:.1} MB", bytes as f64 / 1e6);
    vec![
        line("kernel memory for each key", &|build| {
            format!("{:.0} bytes", build.kernel_bytes as f64 / build.max_keys as f64)
        }),
        line("agent, resident", &|build| megabytes(build.resident_bytes)),
        line("agent, peak", &|build| megabytes(build.peak_resident_bytes)),
        line("time to ready", &|build| format!("{:.2} s", build.time_to_ready.as_secs_f64())),
    ]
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
    fn two_builds_are_shown_with_their_difference() {
        let builds = [16.5, 15.0].map(|value| vec![Figure::new("a SYN", value, "ns")]);
        assert!(figures("trial", &builds).ends_with("| a SYN | 16.5 ns | 15 ns | +1.5 (+10%) |\n"));
        assert!(figures("trial", &builds[..1]).ends_with("| a SYN | 16.5 ns |\n"));
    }

    #[test]
    fn publishing_replaces_only_the_marked_part() {
        let page = "intro\n<!-- bench -->\nold\n<!-- /bench -->\nmethod\n";
        assert_eq!(splice(page, "new\n").unwrap(), page.replace("old", "new"));
        assert!(splice("intro\n<!-- bench -->\nmethod\n", "new\n").is_err());
    }
}
