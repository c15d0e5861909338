//! `cargo xtask package`: a .deb and a tarball.

mod deb;
mod tarball;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;
use limiter_testbed::Release;

use crate::{host, releases};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const UNIT: &str = "lib/systemd/system/limiter.service";

#[derive(Args)]
pub struct Options {
    /// Where to put them [default: target/package]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn run(agent: &Path, options: Options) -> Result<()> {
    let output = options.output.unwrap_or(host::target_folder()?.join("package"));
    fs::create_dir_all(&output).with_context(|| format!("making {}", output.display()))?;
    let work = tempfile::tempdir()?;
    let prefix = work.path().join("prefix");
    gather(agent, &prefix)?;
    println!("{}", deb::build(&prefix, &source("."), VERSION, work.path(), &output)?.display());
    println!("{}", tarball::build(&prefix, work.path(), &output)?.display());
    Ok(())
}

pub fn deb_of(agent: &Path, output: &Path) -> Result<PathBuf> {
    let work = tempfile::tempdir()?;
    let prefix = work.path().join("prefix");
    gather(agent, &prefix)?;
    deb::build(&prefix, &source("."), VERSION, work.path(), output)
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
    deb::build(&prefix, &packaging, version, work.path(), output)
}

/// Lays out what both packages hold, as under `/usr`.
fn gather(agent: &Path, prefix: &Path) -> Result<()> {
    copy(agent, &prefix.join("bin/limiter-agent"))?;
    copy(&source("limiter.service"), &prefix.join(UNIT))?;
    let documents = prefix.join("share/doc/limiter");
    copy(&source("limiter.toml"), &documents.join("limiter.toml"))?;
    for name in ["LICENSE-APACHE", "LICENSE-MIT", "docs/.", "examples", "contrib"] {
        host::run(Command::new("cp").arg("-R").arg(host::workspace().join(name)).arg(&documents))?;
    }
    // In a package, the manual's pages are beside the changelog.
    let changelog = fs::read_to_string(host::workspace().join("CHANGELOG.md"))?;
    fs::write(documents.join("CHANGELOG.md"), changelog.replace("](docs/", "]("))?;
    host::run(Command::new(agent).arg("manual").arg(prefix.join("share")))?;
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
