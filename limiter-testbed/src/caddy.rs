//! A real Caddy in a namespace, and a certificate for it or for nginx.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{Namespace, Process, wait_until};

/// Signed by itself, so clients must not verify it.
pub struct Certificate(TempDir);

impl Certificate {
    pub fn new() -> Result<Self> {
        let certificate = Self(TempDir::new()?);
        let mut command = Command::new("openssl");
        command.args(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split(' '),
        );
        command.args(["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]);
        command.arg("-out").arg(certificate.path()).arg("-keyout").arg(certificate.key());
        Process::spawn(command)?.wait()?.success()?;
        Ok(certificate)
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("certificate.pem")
    }

    pub fn key(&self) -> PathBuf {
        self.0.path().join("key.pem")
    }
}

pub struct Caddy {
    _process: Process,
    _certificate: Certificate,
}

impl Caddy {
    /// Serves HTTPS on port 443, over TCP and QUIC. `site` is what the site's block says besides `tls`.
    pub fn start(namespace: &Namespace, site: &str) -> Result<Self> {
        let certificate = Certificate::new()?;
        let (folder, path, key) = (certificate.0.path(), certificate.path(), certificate.key());
        let options = "admin off\nauto_https off\ndefault_sni localhost";
        let config = format!(
            "{{\n{options}\n}}\n:443 {{\ntls {} {}\n{site}\n}}\n",
            path.display(),
            key.display()
        );
        fs::write(folder.join("Caddyfile"), config)?;
        let mut command = namespace.command("caddy");
        command.arg("run").current_dir(folder);
        command.envs(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, folder)));
        let mut process = Process::spawn(command).context("cannot start Caddy")?;
        wait_until("Caddy to listen", || {
            ensure!(process.is_running()?, "Caddy ended: {}", process.stderr()?);
            Ok(process.stderr()?.contains("serving initial configuration"))
        })?;
        Ok(Self { _process: process, _certificate: certificate })
    }
}
