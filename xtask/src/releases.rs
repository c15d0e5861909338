//! Building the agents of earlier releases from the git history, for the upgrade tests.
//!
//! Cargo gives a crate's files the same names in every checkout, so a release that was built in the
//! workspace's target folder would overwrite the current agent and kernel program. It is built in a
//! scratch folder instead, which starts with a copy of the compiled dependencies.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use limiter_testbed::Release;

use crate::host;

/// Where a build of the agent compiles to, under the target folder.
const PROFILES: [&str; 3] = ["debug", "kernel/bpf", "kernel/bpfel-unknown-none/bpf"];

pub fn build_missing() -> Result<()> {
    let target = host::target_folder()?;
    let is_missing = |release: &&Release| !release.binary(&target).exists();
    let missing: Vec<_> = Release::ALL.iter().filter(is_missing).collect();
    if !missing.is_empty() {
        // The tests need this anyway, and it leaves the dependencies to copy.
        host::run(&mut host::cargo("test --workspace --no-run"))?;
    }
    for release in missing {
        // The other tests can still run, and those that need it fail.
        if let Err(error) = build(*release, &target) {
            eprintln!("warning: cannot build release {}: {error:#}", release.commit);
        }
    }
    Ok(())
}

fn build(release: Release, target: &Path) -> Result<()> {
    let binary = release.binary(target);
    let folder = binary.parent().context("a release has no folder")?;
    let scratch = folder.join("scratch");
    if scratch.exists() {
        fs::remove_dir_all(&scratch)?;
    }
    let (source, output) = (scratch.join("source"), scratch.join("target"));
    unpack(release, &source)?;

    eprintln!("Building release {}, once, for the upgrade tests", release.commit);
    copy_dependencies(target, &output)?;
    // With `--workspace` and `--examples`, dependencies get the features that they have in tests.
    let mut cargo = host::cargo("build --locked --workspace --bin limiter-agent --examples");
    cargo.current_dir(&source).env("CARGO_TARGET_DIR", &output).env("CARGO_INCREMENTAL", "0");
    // A configured `build-dir` would be shared with the workspace. The flag wins here, and the
    // variable is for the Cargo that the build script starts.
    cargo.arg("--config").arg(format!("build.build-dir={output:?}"));
    cargo.env("CARGO_BUILD_BUILD_DIR", output.join("kernel"));
    host::run(&mut cargo)?;

    fs::rename(output.join("debug/limiter-agent"), &binary)?;
    Ok(fs::remove_dir_all(scratch)?)
}

pub fn unpack(release: Release, source: &Path) -> Result<()> {
    fs::create_dir_all(source)?;
    let archive = source.with_extension("tar");
    let mut git = Command::new("git");
    git.current_dir(host::workspace()).args(["archive", release.commit, "--output"]).arg(&archive);
    host::output(&mut git).map_err(|error| anyhow!("{error:#}{}", release.how_to_fetch()))?;
    // Cargo goes by dates, so with the commit's it could take a copied crate for this one.
    let mut tar = Command::new("tar");
    host::run(tar.current_dir(source).args(["--extract", "--touch", "--file"]).arg(archive))
}

/// Copies rather than links, since Cargo rewrites some files in place. It keeps their dates.
fn copy_dependencies(target: &Path, output: &Path) -> Result<()> {
    fs::create_dir_all(output)?;
    for profile in PROFILES.map(Path::new) {
        // Whatever in `deps` is not a library is a test binary, and large.
        for (folder, prefix) in [(".fingerprint", ""), ("build", ""), ("deps", "lib")] {
            let entries = third_party_entries(target, &profile.join(folder), prefix)?;
            if !entries.is_empty() {
                let mut cp = Command::new("cp");
                cp.current_dir(target).args(["--archive", "--reflink=auto", "--parents"]);
                host::run(cp.args(entries).arg(output))?;
            }
        }
    }
    Ok(())
}

/// Those whose names start with `prefix`, as paths from `target`.
fn third_party_entries(target: &Path, folder: &Path, prefix: &str) -> Result<Vec<PathBuf>> {
    let Ok(listing) = fs::read_dir(target.join(folder)) else { return Ok(Vec::new()) };
    let mut entries = Vec::new();
    for entry in listing {
        let name = entry?.file_name();
        let rest = name.to_str().and_then(|name| name.strip_prefix(prefix));
        if rest.is_some_and(|rest| !rest.starts_with("limiter")) {
            entries.push(folder.join(name));
        }
    }
    Ok(entries)
}
