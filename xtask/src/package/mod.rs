//! `cargo xtask package`: for each processor a static binary, a .deb, an .rpm and a tarball.

mod deb;
mod rpm;
mod tarball;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;
use limiter_testbed::Release;

use crate::architecture::Architecture;
use crate::setup::{self, Purpose};
use crate::{host, releases};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const UNIT: &str = "lib/systemd/system/limiter.service";
pub const CHECKSUMS: &str = "SHA256SUMS";

#[derive(Args)]
pub struct Options {
    /// Build for this processor only; repeat for several [default: both]
    #[arg(long = "arch", value_name = "NAME", conflicts_with = "agent")]
    architectures: Vec<Architecture>,
    /// Where to put them [default: target/package]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
}

/// The files for one processor.
pub struct Packages {
    pub binary: PathBuf,
    pub deb: PathBuf,
    pub rpm: PathBuf,
    pub tarball: PathBuf,
}

impl Packages {
    pub fn within(folder: &Path, architecture: Architecture) -> Self {
        let name = architecture.name();
        Self {
            binary: folder.join(format!("limiter-agent-{VERSION}-{name}-linux")),
            deb: folder.join(deb::file_name(VERSION, architecture)),
            rpm: folder.join(format!("limiter-{}-1.{name}.rpm", sortable(VERSION))),
            tarball: folder.join(format!("limiter-{VERSION}-{name}-linux.tar.gz")),
        }
    }
}

pub fn default_folder() -> Result<PathBuf> {
    Ok(host::target_folder()?.join("package"))
}

/// With an `agent`, it packages that one, for this machine's processor.
pub fn run(agent: Option<PathBuf>, options: Options) -> Result<()> {
    setup::install_packages(Purpose::Packaging)?;
    let output = std::path::absolute(options.output.map_or_else(default_folder, Ok)?)?;
    fs::create_dir_all(&output).with_context(|| format!("making {}", output.display()))?;
    let own = Architecture::own()?;
    let architectures = match options.architectures {
        _ if agent.is_some() => vec![own],
        none if none.is_empty() => Architecture::ALL.to_vec(),
        chosen => chosen,
    };
    // It also writes the man pages for the other processor's packages.
    let runnable = agent.map_or_else(|| own.build_agent(), Ok)?;
    let mut files = Vec::new();
    for architecture in architectures {
        let agent =
            if architecture == own { runnable.clone() } else { architecture.build_agent()? };
        let (work, Packages { binary, deb, rpm, tarball }) =
            (tempfile::tempdir()?, Packages::within(&output, architecture));
        let (work, prefix) = (work.path(), work.path().join("prefix"));
        gather(&agent, &runnable, &prefix)?;
        copy(&agent, &binary)?;
        deb::build(&prefix, &source("."), (VERSION, architecture), work, &output)?;
        rpm::build(&prefix, architecture, work, &rpm)?;
        tarball::build(&prefix, work, &tarball)?;
        files.extend([binary, deb, rpm, tarball]);
    }
    let mut sums = Command::new("sha256sum");
    sums.current_dir(&output).args(files.iter().filter_map(|file| file.file_name()));
    host::run(sums.stdout(File::create(output.join(CHECKSUMS))?))?;
    files.iter().for_each(|file| println!("{}", file.display()));
    Ok(())
}

pub fn deb_of(agent: &Path, output: &Path) -> Result<PathBuf> {
    let work = tempfile::tempdir()?;
    let prefix = work.path().join("prefix");
    gather(agent, agent, &prefix)?;
    deb::build(&prefix, &source("."), (VERSION, Architecture::own()?), work.path(), output)
}

/// In dpkg and in RPM, it is a tilde that sorts a pre-release before its release.
fn sortable(version: &str) -> String {
    version.replace('-', "~")
}

/// With its own agent, unit, sample and scripts, and without its documents.
pub fn deb_of_release(release: Release, output: &Path) -> Result<PathBuf> {
    let work = tempfile::tempdir()?;
    let (prefix, checkout) = (work.path().join("prefix"), work.path().join("checkout"));
    releases::unpack(release, &checkout)?;
    let (agent, packaging) = (prefix.join("bin/limiter-agent"), checkout.join("packaging"));
    copy(&release.binary(&host::target_folder()?), &agent)?;
    host::run(Command::new("strip").arg(&agent))?;
    copy(&packaging.join("limiter.service"), &prefix.join(UNIT))?;
    let version = host::output(Command::new(agent).arg("--version"))?;
    let version = version.rsplit(' ').next().unwrap_or_default();
    deb::build(&prefix, &packaging, (version, Architecture::own()?), work.path(), output)
}

/// Lays out what every package holds, as under `/usr`. `runnable` is an agent for this machine's processor.
fn gather(agent: &Path, runnable: &Path, prefix: &Path) -> Result<()> {
    copy(agent, &prefix.join("bin/limiter-agent"))?;
    copy(&source("limiter.service"), &prefix.join(UNIT))?;
    let documents = prefix.join("share/doc/limiter");
    copy(&source("limiter.toml"), &documents.join("limiter.toml"))?;
    for name in ["LICENSE-APACHE", "LICENSE-MIT", "docs/.", "examples", "contrib"] {
        host::run(Command::new("cp").arg("-R").arg(host::workspace().join(name)).arg(&documents))?;
    }
    // In a package, the manual's pages are beside the changelog.
    for name in ["CHANGELOG.md", "SECURITY.md"] {
        let text = fs::read_to_string(host::workspace().join(name))?;
        fs::write(documents.join(name), text.replace("](docs/", "]("))?;
    }
    host::run(Command::new(runnable).arg("manual").arg(prefix.join("share")))?;
    host::run(Command::new("gzip").arg("-9nr").arg(prefix.join("share/man")))
}

fn source(name: &str) -> PathBuf {
    host::workspace().join("packaging").join(name)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("a file needs a folder")?)?;
    fs::copy(from, to).map(drop).with_context(|| format!("copying {}", from.display()))
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    host::run(Command::new("cp").arg("-R").arg(from.join(".")).arg(to))
}

/// The builder's umask must not reach the user's machine.
fn normalise_modes(folder: &Path) -> Result<()> {
    host::run(Command::new("chmod").args(["-R", "u=rwX,go=rX,a-s"]).arg(folder))
}
