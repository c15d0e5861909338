//! A real nginx in a namespace.

use std::fs;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{Namespace, Process, wait_until};

pub struct Nginx {
    _process: Process,
    folder: TempDir,
}

impl Nginx {
    /// Serves "ok" at every path on port 8080, in one process. `http` goes in the `http` block, and
    /// `location` in that of the one location.
    pub fn start(namespace: &Namespace, http: &str, location: &str) -> Result<Self> {
        Self::with_room_for(4096, namespace, http, location)
    }

    /// The same with this many `worker_connections`.
    pub fn with_room_for(
        connections: usize,
        namespace: &Namespace,
        http: &str,
        location: &str,
    ) -> Result<Self> {
        let server = format!(
            "server {{
                 listen [::]:8080 ipv6only=off backlog=4096; root .;
                 error_page 405 =200 /ok;
                 location = /ok {{ internal; }}
                 location / {{ try_files /ok =404; {location} }}
             }}"
        );
        Self::run(connections, namespace, &format!("{http}\n{server}"))
    }

    /// With no server but those in `http`.
    pub fn with_only(namespace: &Namespace, http: &str) -> Result<Self> {
        Self::run(4096, namespace, http)
    }

    fn run(connections: usize, namespace: &Namespace, http: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path .;"));
        let config = format!(
            "daemon off; master_process off; pid pid; error_log stderr crit; worker_rlimit_nofile 8192;
             events {{ worker_connections {connections}; }}
             http {{
                 {}
                 log_format short '$request_method $request_uri $status'; access_log access.log short;
                 client_max_body_size 0; keepalive_requests 1000000;
                 {http}
             }}",
            temporary.join(" ")
        );
        fs::write(folder.path().join("nginx.conf"), config)?;
        fs::write(folder.path().join("ok"), "ok")?;
        let mut command = namespace.command("nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
        let mut process = Process::spawn(command).context("cannot start nginx")?;
        wait_until("nginx to listen", || {
            ensure!(process.is_running()?, "nginx ended: {}", process.stderr()?);
            Ok(folder.path().join("pid").exists())
        })?;
        Ok(Self { _process: process, folder })
    }

    /// The method, target and status of each request that it has answered. It logs after it answers,
    /// so this waits for the `expected` number.
    pub fn requests(&self, expected: usize) -> Result<Vec<String>> {
        let log = || fs::read_to_string(self.folder.path().join("access.log"));
        wait_until("nginx to log its requests", || Ok(log()?.lines().count() >= expected))?;
        Ok(log()?.lines().map(str::to_owned).collect())
    }
}
