//! `cargo xtask vm`: the agent's tests on other kernels, whose verifiers and drivers differ.

pub mod guest;
mod initramfs;
mod kernel;
mod shell;

use std::env::consts::ARCH;
use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::Value;

use self::kernel::Kernel;
use self::shell::quote;
use crate::architecture::Architecture;
use crate::host;
use crate::setup::{self, Purpose};

const SERIES: [&str; 2] = ["6.1", "6.12"];
const DEFAULT_TESTS: &[&str] = &["kernel", "devices", "open"];
/// A load of the program takes seconds under emulation. So by default these filters leave out most
/// tests that load it again and again, or start an agent, with much the same policy.
const USUAL_TESTS: [(&str, &str); 2] = [
    (
        "/kernel-",
        "--skip traces:: --skip nat64:: --skip false_headers:: --skip unparsed:: \
         --skip a_changed_limit --skip sources_share --skip no_example --skip orphans_are \
         --skip a_fragmented_ping --skip a_fragmented_datagram --skip with_any_method",
    ),
    ("/open-", "counting::in_a_container exactness::native exactness::two_cpus closing::generic"),
];
const PACKAGE: &str = "limiter-agent";

#[derive(Args)]
pub struct Options {
    /// The kernel to boot. It is fetched once and kept in target/vm
    #[arg(long = "kernel", value_name = "SERIES", value_parser = SERIES, default_values = SERIES)]
    series: Vec<String>,
    /// The guest's processor. An arm64 guest runs the static build
    #[arg(long = "arch", value_name = "NAME", default_value = "x86-64")]
    architecture: Architecture,
    /// A test binary of limiter-agent; repeat for several [default: kernel, and on x86-64 also devices and open]
    #[arg(long = "test", value_name = "NAME")]
    tests: Vec<String>,
    /// Also run the slow tests that are left out by default
    #[arg(long)]
    thorough: bool,
    /// A filter and other arguments for the test binaries, after `--`
    #[arg(last = true)]
    filter: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(ARCH == "x86_64", "the guests run this machine's programs, so it must be x86-64");
    setup::install_toolchain()?;
    setup::install_packages(Purpose::Vm)?;
    // With the whole workspace, dependencies have the features that `cargo xtask test` built them with.
    let (mut start, mut cargo, mut usual) =
        (String::new(), host::cargo("test --workspace"), DEFAULT_TESTS);
    if options.architecture == Architecture::Arm64 {
        setup::install_packages(Purpose::ArmVm)?;
        start = format!("export LIMITER_AGENT={}\n", quote(options.architecture.build_agent()?)?);
        // The others need more programs than the guest's small Debian has.
        (cargo, usual) = (options.architecture.cargo("test")?, &DEFAULT_TESTS[..1]);
    }
    let chosen: Vec<_> = options.tests.iter().map(String::as_str).collect();
    let binaries = build_tests(cargo, if chosen.is_empty() { usual } else { &chosen })?;
    let cache = host::target_folder()?.join("vm");
    fs::create_dir_all(&cache)?;

    let mut failed = Vec::new();
    for series in &options.series {
        let kernel = Kernel::obtain(series, options.architecture, &cache)?;
        eprintln!("Booting Linux {}", kernel.release);
        let started = Instant::now();
        match guest::run(&kernel, &(start.clone() + &script(&binaries, options, series)?))
            .and_then(|output| count_passed(&output))
        {
            Ok(count) => eprintln!("Linux {series}: {count} passed in {:.0?}", started.elapsed()),
            Err(error) => {
                eprintln!("Linux {series}: {error:#}");
                failed.push(series.as_str());
            }
        }
    }
    ensure!(failed.is_empty(), "failed on Linux {}", failed.join(" and "));
    Ok(())
}

/// Returns the binaries' paths.
fn build_tests(mut cargo: Command, names: &[&str]) -> Result<Vec<String>> {
    cargo.args(["--no-run", "--message-format", "json-render-diagnostics"]);
    cargo.args(names.iter().flat_map(|name| ["--test", name]));
    let messages = host::output(cargo.stderr(Stdio::inherit()))?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    Ok(artifacts
        .filter(|artifact| artifact["profile"]["test"] == true)
        .filter_map(|artifact| Some(artifact["executable"].as_str()?.to_owned()))
        .collect())
}

/// Runs every binary, in the folder that Cargo would, and fails if any of them did.
fn script(binaries: &[String], options: &Options, series: &str) -> Result<String> {
    // Tests of `tc` mode, which Linux 6.1 lacks.
    let skipped = if series == "6.1" { "--skip ::tc::" } else { "" };
    let filter = options.filter.iter().map(quote).collect::<Result<Vec<_>>>()?.join(" ");
    let mut script = format!("cd {} || exit\n", quote(host::workspace().join(PACKAGE))?);
    for binary in binaries {
        let filter = match USUAL_TESTS.iter().find(|(name, _)| binary.contains(name)) {
            Some((_, usual)) if filter.is_empty() && !options.thorough => usual,
            _ => filter.as_str(),
        };
        script +=
            &format!("{} --include-ignored {skipped} {filter} || status=$?\n", quote(binary)?);
    }
    Ok(script + "exit ${status:-0}\n")
}

/// A test binary succeeds when its filter matches nothing, which would hide a misspelt one.
fn count_passed(output: &str) -> Result<u32> {
    let summaries = output.lines().filter(|line| line.starts_with("test result: "));
    let counts = summaries.filter_map(|line| line.split_once(" passed;")?.0.rsplit(' ').next());
    let passed = counts.filter_map(|count| count.parse::<u32>().ok()).sum();
    ensure!(passed > 0, "no test ran");
    Ok(passed)
}
