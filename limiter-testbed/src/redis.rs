//! A real `redis-server` in a namespace.

use std::{fs, os::unix::net::UnixStream, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{Namespace, Process, Signal, wait_until};

pub struct Redis {
    process: Process,
    namespace: Namespace,
    folder: TempDir,
    is_sentinel: bool,
}

impl Redis {
    /// `config` is lines of `redis.conf`. It is a Sentinel if they name a master to monitor.
    pub fn start(namespace: &Namespace, config: &str) -> Result<Self> {
        let (folder, is_sentinel) = (TempDir::new()?, config.contains("sentinel monitor"));
        let path = folder.path().display();
        let common = format!("dir {path}\nunixsocket {path}/redis.sock\nprotected-mode no\n");
        let storage = if is_sentinel { "" } else { "save \"\"\nrepl-diskless-sync-delay 0\n" };
        fs::write(folder.path().join("redis.conf"), format!("{common}{storage}{config}\n"))?;
        let process = spawn(namespace, &folder, is_sentinel)?;
        Ok(Self { process, namespace: namespace.clone(), folder, is_sentinel })
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("redis.sock")
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        crate::process::cpu_time(self.process.id())
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.process.signal(signal)
    }

    pub fn kill(&mut self) -> Result<()> {
        self.process.signal(Signal::SIGKILL)?;
        self.process.wait().map(drop)
    }

    /// After [`Self::kill`]. It comes back empty.
    pub fn revive(&mut self) -> Result<()> {
        self.process = spawn(&self.namespace, &self.folder, self.is_sentinel)?;
        Ok(())
    }

    /// What `redis-cli` prints.
    pub fn ask(&self, command: &str) -> Result<String> {
        let args = format!("-s {} {command}", self.socket().display());
        Ok(self.namespace.exec("redis-cli", &args)?.trim().to_owned())
    }
}

fn spawn(namespace: &Namespace, folder: &TempDir, is_sentinel: bool) -> Result<Process> {
    let mut command = namespace.command("redis-server");
    command.arg(folder.path().join("redis.conf")).args(is_sentinel.then_some("--sentinel"));
    let mut process = Process::spawn(command).context("cannot start redis-server")?;
    wait_until("Redis to listen", || {
        ensure!(process.is_running()?, "Redis ended: {}{}", process.stdout()?, process.stderr()?);
        Ok(UnixStream::connect(folder.path().join("redis.sock")).is_ok())
    })?;
    Ok(process)
}
