//! The Debian package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use object::Object;

use super::{copy, copy_folder, normalise_modes, sortable};
use crate::{architecture::Architecture, host};

/// `packaging` is a checkout's folder of that name.
pub fn build(
    prefix: &Path,
    packaging: &Path,
    (version, architecture): (&str, Architecture),
    work: &Path,
    output: &Path,
) -> Result<PathBuf> {
    let source = |name| packaging.join(name);
    let root = work.join("deb");
    copy_folder(prefix, &root.join("usr"))?;
    copy_folder(&source("debian"), &root.join("DEBIAN"))?;
    copy(&source("limiter.toml"), &root.join("etc/limiter/limiter.toml"))?;

    let fixed = fs::read_to_string(source("debian/control"))?;
    let mut control = format!(
        "{fixed}Version: {}\nArchitecture: {}\n",
        sortable(version),
        architecture.in_debian()
    );
    if needs_libraries(&prefix.join("bin/limiter-agent"))? {
        control += &format!("Depends: {}\n", libraries(&prefix.join("bin/limiter-agent"), work)?);
    }
    fs::write(root.join("DEBIAN/control"), control)?;
    normalise_modes(&root)?;

    let deb = output.join(file_name(version, architecture));
    let mut build = Command::new("dpkg-deb");
    host::output(
        build.args(["--root-owner-group", "-Zgzip", "-z6", "--build"]).args([&root, &deb]),
    )?;
    Ok(deb)
}

pub fn file_name(version: &str, architecture: Architecture) -> String {
    format!("limiter_{}_{}.deb", sortable(version), architecture.in_debian())
}

/// A binary that `--agent` names may be linked against glibc.
fn needs_libraries(binary: &Path) -> Result<bool> {
    Ok(object::File::parse(&*fs::read(binary)?)?.section_by_name(".interp").is_some())
}

/// The packages, and their least versions, that hold the symbols which `binary` uses.
fn libraries(binary: &Path, work: &Path) -> Result<String> {
    // dpkg-shlibdeps runs only in what looks like a source package.
    fs::create_dir_all(work.join("debian"))?;
    fs::write(work.join("debian/control"), "")?;
    let found =
        host::output(Command::new("dpkg-shlibdeps").arg("-O").arg(binary).current_dir(work))?;
    let depends = found.strip_prefix("shlibs:Depends=");
    Ok(depends.context("dpkg-shlibdeps found no libraries; is that the agent?")?.to_owned())
}
