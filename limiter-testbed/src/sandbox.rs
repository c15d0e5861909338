//! The machine as an agent sees it.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use tempfile::TempDir;

use crate::{Namespace, Outcome, Process, sys};

const PRIVATE_FOLDERS: [&str; 2] = ["/run", "/var/lib"];

/// A binary, a network namespace, and a mount namespace with a `/run` and a `/var/lib` of its own,
/// so that default paths touch neither the host nor another test. Clones share all of these.
///
/// Commands start in `/`, so paths in their arguments must be absolute.
#[derive(Clone)]
pub struct Sandbox {
    binary: PathBuf,
    namespace: Namespace,
    mounts: Arc<OwnedFd>,
    files: Arc<TempDir>,
}

impl Sandbox {
    pub fn new(binary: impl AsRef<Path>, namespace: &Namespace) -> Result<Self> {
        let binary = resolve(binary.as_ref())?;
        let files = tempfile::Builder::new().prefix("limiter-").tempdir()?;
        let mounts = namespace.run(|| private_mounts(files.path()))?;
        let (mounts, files) = (Arc::new(mounts), Arc::new(files));
        Ok(Self { binary, namespace: namespace.clone(), mounts, files })
    }

    /// The same machine, with another binary installed.
    pub fn with_binary(&self, binary: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { binary: resolve(binary.as_ref())?, ..self.clone() })
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// Where this process finds a path that is under `/run` or `/var/lib` in the sandbox.
    pub fn host_path(&self, path: &str) -> PathBuf {
        self.files.path().join(path.trim_start_matches('/'))
    }

    /// Writes a file that is under `/run` or `/var/lib` in the sandbox.
    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        fs::write(self.host_path(path), contents).with_context(|| format!("writing {path}"))
    }

    /// A command for the binary. `args` is split at whitespace.
    pub fn command(&self, args: &str) -> Command {
        self.command_for(&self.binary, args)
    }

    /// A command for another program, with the same view.
    pub fn command_for(&self, program: impl AsRef<Path>, args: &str) -> Command {
        let mut command = self.namespace.command(program.as_ref());
        sys::join_before_exec(&mut command, self.mounts.clone());
        command.args(args.split_whitespace()).stdin(Stdio::null());
        command
    }

    /// Runs another program, which must succeed, and returns its output.
    pub fn exec(&self, program: &str, args: &str) -> Result<String> {
        Process::spawn(self.command_for(program, args))?.wait()?.success()
    }

    /// Runs the binary to its end.
    pub fn run(&self, args: &str) -> Result<Outcome> {
        Process::spawn(self.command(args))?.wait()
    }

    /// Runs one of the binary's commands with `--json`. It must succeed.
    pub fn report(&self, command: &str) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.run(&format!("{command} --json"))?.success()?)?)
    }

    /// Runs the binary to its end as the user `nobody`.
    pub fn run_unprivileged(&self, args: &str) -> Result<Outcome> {
        // That user may not be allowed through the folders above the binary.
        let binary = File::open(&self.binary)?;
        let mut command = self.command_for(format!("/proc/self/fd/{}", binary.as_raw_fd()), args);
        sys::become_nobody_before_exec(&mut command);
        Process::spawn(command)?.wait()
    }
}

fn resolve(binary: &Path) -> Result<PathBuf> {
    binary.canonicalize().with_context(|| binary.display().to_string())
}

/// Moves the calling thread to a new mount namespace, and returns a handle on it.
fn private_mounts(files: &Path) -> Result<OwnedFd> {
    const NONE: Option<&str> = None;
    unshare(CloneFlags::CLONE_NEWNS).context("making a mount namespace")?;
    // Otherwise the mounts below would spread back to the host.
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    for folder in PRIVATE_FOLDERS {
        let backing = files.join(folder.trim_start_matches('/'));
        fs::create_dir_all(&backing)?;
        mount(Some(&backing), folder, NONE, MsFlags::MS_BIND, NONE).context(folder)?;
    }
    // A sysfs lists the interfaces of the network namespace that mounted it.
    mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::empty(), NONE).context("/sys")?;
    Ok(File::open("/proc/thread-self/ns/mnt")?.into())
}
