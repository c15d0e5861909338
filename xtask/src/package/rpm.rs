//! The RPM package.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{VERSION, copy, copy_folder, normalise_modes, sortable, source};
use crate::{architecture::Architecture, host};

pub fn build(prefix: &Path, architecture: Architecture, work: &Path, rpm: &Path) -> Result<()> {
    let root = work.join("rpm");
    copy_folder(prefix, &root.join("usr"))?;
    copy(&source("limiter.toml"), &root.join("etc/limiter/limiter.toml"))?;
    let zsh = root.join("usr/share/zsh");
    fs::rename(zsh.join("vendor-completions"), zsh.join("site-functions"))?;
    normalise_modes(&root)?;

    let mut build = Command::new("rpmbuild");
    build.args(["-bb", "--target", architecture.name()]).arg(source("limiter.spec"));
    for definition in [
        format!("limiter_version {}", sortable(VERSION)),
        format!("limiter_files {}", root.display()),
        format!("_topdir {}/rpmbuild", work.display()),
        format!("_dbpath {}/rpmdb", work.display()),
        format!("_rpmdir {}", work.display()),
        "_build_name_fmt built.rpm".to_owned(),
    ] {
        build.args(["--define", &definition]);
    }
    host::output(&mut build)?;
    copy(&work.join("built.rpm"), rpm)
}
