//! The tarball, which is laid out for `/usr/local`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{UNIT, copy_folder, normalise_modes};
use crate::host;

pub fn build(prefix: &Path, work: &Path, tarball: &Path) -> Result<()> {
    let name = tarball.file_name().unwrap_or_default().to_string_lossy().replace(".tar.gz", "");
    let root = work.join(&name);
    copy_folder(prefix, &root)?;
    let unit = fs::read_to_string(root.join(UNIT))?;
    fs::write(root.join(UNIT), unit.replace("/usr/bin/", "/usr/local/bin/"))?;
    let zsh = root.join("share/zsh");
    fs::rename(zsh.join("vendor-completions"), zsh.join("site-functions"))?;
    normalise_modes(&root)?;

    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--sort=name", "-czf"]).arg(tarball);
    host::run(tar.arg("-C").arg(work).arg(name))
}
