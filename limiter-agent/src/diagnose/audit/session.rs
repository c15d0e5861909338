//! Where the user is logged in from.

use std::{env, fs, net::IpAddr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Session {
    pub client: IpAddr,
    pub server: Option<IpAddr>,
    /// The server's.
    pub port: Option<u16>,
}

impl Session {
    pub fn own() -> Option<Self> {
        // systemd sets this for a unit's reload command, which is not its caller's child.
        let caller = || env::var_os("MAINPID").and_then(|_| reloading_systemctls().find_map(above));
        above(std::process::id()).or_else(caller)
    }
}

/// sudo clears the variables that say so, so they are looked for in the parent processes too.
fn above(process: u32) -> Option<Session> {
    std::iter::successors(Some(process), |&process| parent(process)).find_map(session_of)
}

fn reloading_systemctls() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|process| {
        let line = fs::read_to_string(format!("/proc/{process}/cmdline")).unwrap_or_default();
        let (program, arguments) = line.split_once('\0').unwrap_or_default();
        program.ends_with("systemctl")
            && ["reload", "limiter"].iter().all(|it| arguments.contains(it))
    })
}

fn parent(process: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
}

fn session_of(process: u32) -> Option<Session> {
    let environment = fs::read(format!("/proc/{process}/environ")).ok()?;
    let environment = String::from_utf8_lossy(&environment);
    let variable = |name| environment.split('\0').find_map(|variable| variable.strip_prefix(name));
    let words: Vec<_> =
        variable("SSH_CONNECTION=").or(variable("SSH_CLIENT="))?.split(' ').collect();
    let address =
        |word: &&str| Some(word.split('%').next()?.parse::<IpAddr>().ok()?.to_canonical());
    Some(Session {
        client: address(words.first()?)?,
        server: words.get(2).and_then(address),
        port: words.last()?.parse().ok(),
    })
}
