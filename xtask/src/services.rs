//! Debian starts and enables a server when it is installed. The tests want only its programs.

use std::path::Path;

use anyhow::Result;

use crate::host;

/// Packages that bring a service of the same name.
const SERVERS: [&str; 4] = ["fail2ban", "nginx", "prometheus", "redis-server"];

/// Runs `install`, and leaves the services that `packages` bring stopped and disabled.
pub fn keep_off(packages: &[&str], install: impl FnOnce() -> Result<()>) -> Result<()> {
    // A service that is here already is the contributor's own.
    let new = |name: &&str| SERVERS.contains(name) && !exists(name);
    let services: Vec<_> = packages.iter().copied().filter(new).collect();
    if services.is_empty() {
        return install();
    }
    eprintln!("These services will be left stopped and disabled: {}", services.join(", "));
    let systemd_runs = Path::new("/run/systemd/system").is_dir();
    if systemd_runs {
        // So that they never start: even a moment of fail2ban could ban somebody.
        run("systemctl", "mask --quiet --runtime", &services)?;
    }
    // One that fails half way may still have enabled something.
    let mut results = vec![install()];
    if systemd_runs {
        results.push(run("systemctl", "unmask --quiet --runtime", &services));
    }
    results.extend(services.iter().filter(|name| exists(name)).map(|name| {
        if !systemd_runs {
            run("invoke-rc.d", name, &["stop"])?;
        }
        if host::has_program("systemctl") {
            run("systemctl", "disable --quiet", &[name])
        } else {
            run("update-rc.d", name, &["disable"])
        }
    }));
    results.into_iter().collect()
}

fn exists(service: &str) -> bool {
    let units = ["/etc", "/lib", "/usr/local/lib"]
        .map(|folder| format!("{folder}/systemd/system/{service}.service"));
    units.iter().chain([&format!("/etc/init.d/{service}")]).any(|path| Path::new(path).exists())
}

fn run(program: &str, words: &str, more: &[&str]) -> Result<()> {
    host::run(host::as_root(program).args(words.split_whitespace()).args(more))
}
