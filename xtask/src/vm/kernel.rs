//! Debian's kernels, fetched and unpacked without being installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{architecture::Architecture, foreign, host};

pub struct Kernel {
    /// As `uname -r` prints it.
    pub release: String,
    pub architecture: Architecture,
    /// Where the package's files are.
    root: PathBuf,
}

impl Kernel {
    /// The kernel of `series` in `cache`. If there is none, apt's newest is put there.
    pub fn obtain(series: &str, architecture: Architecture, cache: &Path) -> Result<Self> {
        let is_own = architecture == Architecture::own()?;
        let root = cache.join(if is_own {
            series.to_owned()
        } else {
            format!("{series}-{}", architecture.in_debian())
        });
        if !root.is_dir() {
            // Renamed once complete, so that an interrupted download is never taken for a kernel.
            let scratch = tempfile::tempdir_in(cache)?;
            fs::rename(fetch(series, architecture, scratch.path())?, &root)?;
        }
        let release = fs::read_to_string(root.join("release"))
            .with_context(|| format!("{} is damaged; delete it", root.display()))?;
        Ok(Self { release, architecture, root })
    }

    /// The system whose programs it runs: this machine's own, or a small one for another processor.
    pub fn system(&self) -> Result<PathBuf> {
        if self.architecture == Architecture::own()? {
            Ok("/".into())
        } else {
            foreign::root(self.architecture.in_debian())
        }
    }

    pub fn image(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// What an installed kernel would have as `/lib/modules`.
    pub fn modules_folder(&self) -> PathBuf {
        self.root.join("lib/modules")
    }

    /// The files of these modules and of those that they need, in loading order.
    pub fn module_files(&self, names: &[&str]) -> Result<Vec<PathBuf>> {
        let mut modprobe = kmod("modprobe");
        modprobe.arg("--dirname").arg(&self.root).args(["--set-version", &self.release]);
        modprobe.args(["--config", "/dev/null", "--show-depends", "--all"]).args(names);
        let mut files = Vec::new();
        for line in host::output(&mut modprobe)?.lines() {
            let file = line.strip_prefix("insmod ").map(|file| PathBuf::from(file.trim_end()));
            files.extend(file.filter(|file| !files.contains(file)));
        }
        Ok(files)
    }
}

/// Returns the folder, inside `scratch`, that the kernel was unpacked to.
fn fetch(series: &str, architecture: Architecture, scratch: &Path) -> Result<PathBuf> {
    let (is_own, flavour) = (architecture == Architecture::own()?, architecture.in_debian());
    let apt =
        |program| if is_own { Ok(Command::new(program)) } else { foreign::apt(program, flavour) };
    let packages = host::output(apt("apt-cache")?.args(["pkgnames", "linux-image-"]))
        .context("the kernels come from Debian 12's archive, which takes apt")?;
    let release = newest_release(&packages, series, flavour).with_context(|| {
        format!(
            "apt knows no linux-image-{series}.*-{flavour}. Debian 12 has it in bookworm-security: \
             check that this is among apt's sources, and run `apt-get update`"
        )
    })?;
    eprintln!("Fetching Linux {release} (about 100 MB, once)");
    let package = format!("linux-image-{release}");
    host::output(apt("apt-get")?.args(["download", &package]).current_dir(scratch))
        .context("apt's lists may be out of date; run `apt-get update`")?;
    let archive = fs::read_dir(scratch)?.next().context("apt-get downloaded nothing")??.path();

    let root = scratch.join("root");
    host::run(Command::new("dpkg").arg("-x").arg(archive).arg(&root))?;
    if !root.join("lib").exists() {
        // Newer packages keep their modules under /usr, where depmod may not look.
        std::os::unix::fs::symlink("usr/lib", root.join("lib"))?;
    }
    host::run(kmod("depmod").arg("--basedir").arg(&root).arg(release))?;
    fs::write(root.join("release"), release)?;
    Ok(root)
}

fn newest_release<'a>(packages: &'a str, series: &str, flavour: &str) -> Option<&'a str> {
    let releases = packages.lines().filter_map(|name| name.strip_prefix("linux-image-"));
    let numbered = releases.filter_map(|release| {
        let patch = release
            .strip_prefix(series)?
            .strip_prefix('.')?
            .strip_suffix(flavour)?
            .strip_suffix('-')?;
        // A flavour such as `cloud` or `rt` is not a number, so it drops out here.
        let numbers: Option<Vec<u32>> =
            patch.replace("+deb", ".").split(['.', '-']).map(|part| part.parse().ok()).collect();
        Some((numbers?, release))
    });
    numbered.max().map(|(_, release)| release)
}

/// A user's `PATH` may leave out kmod's programs.
fn kmod(program: &str) -> Command {
    let for_root = Path::new("/sbin").join(program);
    Command::new(if for_root.is_file() { &for_root } else { Path::new(program) })
}

#[cfg(test)]
mod tests {
    use super::newest_release;

    #[test]
    fn the_newest_plain_image_of_the_series_is_chosen() {
        let packages = "linux-image-6.1.0-9-amd64\nlinux-image-6.1.0-10-amd64\n\
                        linux-image-6.1.0-11-rt-amd64\nlinux-image-6.1.0-11-amd64-dbg\n\
                        linux-image-6.12.100+deb12-amd64\nlinux-image-6.12.99+deb12-amd64";
        assert_eq!(newest_release(packages, "6.1", "amd64"), Some("6.1.0-10-amd64"));
        assert_eq!(newest_release(packages, "6.12", "amd64"), Some("6.12.100+deb12-amd64"));
        assert_eq!(newest_release(packages, "6.6", "amd64"), None);
    }
}
