//! Debian's packages for another processor, fetched without changing what this machine's apt knows.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::host;

/// musl's headers, and what a guest's session and tests run.
const PACKAGES: [&str; 9] = [
    "musl-dev",
    "busybox-static",
    "bash",
    "dash",
    "coreutils",
    "iproute2",
    "kmod",
    "ethtool",
    "util-linux",
];

/// `apt-get` or `apt-cache`, with lists of its own for `architecture`, as Debian names that.
pub fn apt(program: &str, architecture: &str) -> Result<Command> {
    let state = host::target_folder()?.join(format!("vm/apt-{architecture}"));
    let command = |program: &str| {
        let mut command = Command::new(program);
        for option in [
            format!("APT::Architecture={architecture}"),
            format!("APT::Architectures={architecture}"),
            format!("Dir::State={}", state.display()),
            format!("Dir::State::status={}/status", state.display()),
            format!("Dir::Cache={}", state.display()),
            "Debug::NoLocking=true".to_owned(),
        ] {
            command.args(["-o", &option]);
        }
        command
    };
    if !state.join("updated").exists() {
        for folder in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(state.join(folder))?;
        }
        fs::write(state.join("status"), "")?;
        host::output(command("apt-get").arg("update"))?;
        fs::write(state.join("updated"), "")?;
    }
    Ok(command(program))
}

/// A folder in which [`PACKAGES`] and all that they need are unpacked. It is made once.
pub fn root(architecture: &str) -> Result<PathBuf> {
    let root = host::target_folder()?.join(format!("vm/root-{architecture}"));
    if !root.is_dir() {
        eprintln!("Fetching a small Debian for {architecture} (about 30 MB, once)");
        let mut apt = apt("apt-get", architecture)?;
        // Renamed once complete, so that an interrupted download is never taken for a system.
        let scratch = tempfile::tempdir_in(root.with_file_name(""))?;
        let archives = format!("Dir::Cache::archives={}", scratch.path().display());
        apt.args([
            "-o",
            &archives,
            "install",
            "--download-only",
            "--yes",
            "--no-install-recommends",
        ]);
        host::output(apt.args(PACKAGES))?;
        let unpacked = scratch.path().join("root");
        unpack_all(scratch.path(), &unpacked)?;
        fs::rename(unpacked, &root)?;
    }
    Ok(root)
}

fn unpack_all(archives: &Path, root: &Path) -> Result<()> {
    for archive in fs::read_dir(archives)? {
        let archive = archive?.path();
        if archive.extension().is_some_and(|extension| extension == "deb") {
            host::run(Command::new("dpkg").arg("-x").arg(archive).arg(root))?;
        }
    }
    Ok(())
}
