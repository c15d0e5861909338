//! `cargo xtask shipped`: the main job, from each thing that `cargo xtask package` has made.

mod image;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;
use limiter_testbed::{MainJob, Sandbox};

use crate::architecture::Architecture;
use crate::host;
use crate::package::{self, CHECKSUMS, Packages};

#[derive(Args)]
pub struct Options {
    /// Where the packages are [default: target/package]
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
}

/// A shell script that puts the package `$1` into the empty root `$2`, where the agent is then, and one that
/// takes it out. A package's own scripts need a shell, so those roots get busybox as that.
struct Way {
    name: &'static str,
    install: &'static str,
    agent: &'static str,
    remove: &'static str,
    /// Does without the package's scripts, for another processor's package.
    unpack: &'static str,
}

const BINARY: Way = Way {
    name: "the binary alone",
    install: r#"cp "$1" "$2/limiter-agent""#,
    agent: "/limiter-agent",
    remove: r#"rm "$2/limiter-agent""#,
    unpack: r#"cp "$1" "$2/limiter-agent""#,
};

const DEB: Way = Way {
    name: "the .deb",
    install: r#"install -D /bin/busybox "$2/bin/sh"; mkdir -p "$2/var/lib/dpkg"; dpkg --root="$2" --log=/dev/null --install "$1""#,
    agent: "/usr/bin/limiter-agent",
    remove: r#"dpkg --root="$2" --log=/dev/null --purge limiter"#,
    unpack: r#"dpkg -x "$1" "$2""#,
};

const RPM: Way = Way {
    name: "the .rpm",
    // No package in that root provides /bin/sh.
    install: r#"install -D /bin/busybox "$2/bin/sh"; rpm --root "$2" --dbpath /var/lib/rpm --install --nodeps "$1""#,
    agent: "/usr/bin/limiter-agent",
    remove: r#"rpm --root "$2" --dbpath /var/lib/rpm --erase limiter"#,
    unpack: r#"rpm --root "$2" --dbpath /var/lib/rpm --install --nodeps --noscripts --ignorearch "$1""#,
};

const UNTAR: &str =
    r#"mkdir -p "$2/usr/local"; tar -xf "$1" --strip-components=1 -C "$2/usr/local""#;
const TARBALL: Way = Way {
    name: "the tarball",
    install: UNTAR,
    agent: "/usr/local/bin/limiter-agent",
    remove: r#"rm -r "$2/usr""#,
    unpack: UNTAR,
};

pub fn run(options: Options) -> Result<()> {
    let folder = std::path::absolute(options.folder.map_or_else(package::default_folder, Ok)?)?;
    let mut sums = Command::new("sha256sum");
    host::output(sums.args(["--check", CHECKSUMS]).current_dir(&folder))
        .context("run `cargo xtask package` first")?;
    for architecture in Architecture::ALL {
        let Packages { binary, deb, rpm, tarball } = &Packages::within(&folder, architecture);
        let is_own = architecture == Architecture::own()?;
        if !is_own && !binary.exists() {
            println!("{}: skipped, since it was not built", architecture.name());
            continue;
        }
        for (way, file) in [(BINARY, binary), (DEB, deb), (RPM, rpm), (TARBALL, tarball)] {
            let said =
                if is_own { install_and_run(&way, file) } else { compare(&way, file, binary) };
            println!("{}, {}: {}", architecture.name(), way.name, said.context(way.name)?);
        }
        if is_own {
            image::run(binary)?;
        }
    }
    Ok(())
}

fn shell(script: &str, package: &Path, root: &Path) -> Result<()> {
    host::output(Command::new("sh").args(["-ec", script, "sh"]).args([package, root])).map(drop)
}

fn install_and_run(way: &Way, package: &Path) -> Result<String> {
    let folder = tempfile::tempdir()?;
    let (root, agent) = (folder.path(), folder.path().join(&way.agent[1..]));
    shell(way.install, package, root)?;
    let job = MainJob::new()?;
    // The mounts are the sandbox's own, and end with it.
    let sandbox = Sandbox::new(&agent, job.server())?;
    let mut start = sandbox.command_for("/bin/sh", "-ec");
    start.arg(format!(
        r#"cd "$0"; mkdir proc sys; mount -t proc proc proc; mount -t sysfs sysfs sys; exec chroot . {} {}"#,
        way.agent, MainJob::FLAGS
    ));
    start.arg(root);
    let said = job.run(start)?;
    drop(sandbox);
    shell(way.remove, package, root)?;
    ensure!(!agent.exists(), "removing it left the agent");
    Ok(said)
}

/// `cargo xtask vm --arch` runs another processor's `binary`.
fn compare(way: &Way, package: &Path, binary: &Path) -> Result<String> {
    let root = tempfile::tempdir()?;
    shell(way.unpack, package, root.path())?;
    ensure!(
        fs::read(root.path().join(&way.agent[1..]))? == fs::read(binary)?,
        "it holds another binary"
    );
    Ok("not run here; it holds the static binary".to_owned())
}
