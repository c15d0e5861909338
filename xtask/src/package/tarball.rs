//! The tarball, which is laid out for `/usr/local`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use super::{UNIT, VERSION, copy_folder, normalise_modes};
use crate::host;

pub fn build(prefix: &Path, work: &Path, output: &Path) -> Result<PathBuf> {
    let name = format!("limiter-{VERSION}-{}-linux", env::consts::ARCH);
    let root = work.join(&name);
    copy_folder(prefix, &root)?;
    let unit = fs::read_to_string(root.join(UNIT))?;
    fs::write(root.join(UNIT), unit.replace("/usr/bin/", "/usr/local/bin/"))?;
    let zsh = root.join("share/zsh");
    fs::rename(zsh.join("vendor-completions"), zsh.join("site-functions"))?;
    normalise_modes(&root)?;

    let tarball = output.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--sort=name", "-czf"]).arg(&tarball);
    host::run(tar.arg("-C").arg(work).arg(name))?;
    Ok(tarball)
}
