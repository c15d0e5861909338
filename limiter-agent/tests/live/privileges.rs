//! The agent needs three capabilities, and keeps no others.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, chown},
};

use anyhow::Result;
use limiter_testbed::{Agent, Family::V4, Pair, Sandbox, xdp::Mode};

use crate::common::{BINARY, CONFIG, Host, PORT};
use crate::scene::{Scene, TEN_AN_HOUR, verdicts};

const NOBODY: u32 = 65534;
const NET_ADMIN_PERFMON_BPF: u64 = 1 << 12 | 1 << 38 | 1 << 39;
const DAC_READ_SEARCH: u64 = 1 << 2;

/// The permitted capabilities of all of its threads together.
fn capabilities(agent: &Agent) -> Result<u64> {
    let mut all = 0;
    for thread in fs::read_dir(format!("/proc/{}/task", agent.id()))? {
        let status = fs::read_to_string(thread?.path().join("status"))?;
        all |= u64::from_str_radix(
            status.lines().find_map(|line| line.strip_prefix("CapPrm:\t")).unwrap(),
            16,
        )?;
    }
    Ok(all)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn root_keeps_only_what_it_needs() -> Result<()> {
    let scene = Scene::new(Mode::Native, "--rate 1")?;
    scene.agent.report("reload")?;
    assert_eq!(capabilities(&scene.agent)?, NET_ADMIN_PERFMON_BPF);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn root_can_still_reload_a_users_private_file() -> Result<()> {
    let Host { pair: _pair, sandbox, .. } = Host::new()?;
    let config = sandbox.host_path(CONFIG);
    fs::write(&config, "iface = 'server0'")?;
    fs::set_permissions(&config, Permissions::from_mode(0o600))?;
    chown(&config, Some(NOBODY), None)?;
    let agent = Agent::start_in(&sandbox, &format!("--config {CONFIG}"))?;
    agent.report("reload")?;
    assert_eq!(capabilities(&agent)?, NET_ADMIN_PERFMON_BPF | DAC_READ_SEARCH);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_runs_without_root() -> Result<()> {
    let pair = Pair::new()?;
    let sandbox = Sandbox::new("/usr/bin/setpriv", &pair.server)?;
    fs::copy(BINARY, sandbox.host_path("/run/agent"))?;
    for folder in ["/run", "/var/lib"] {
        chown(sandbox.host_path(folder), Some(NOBODY), None)?;
    }
    let held = "+bpf,+perfmon,+net_admin,+net_raw";
    let as_nobody = format!(
        "--reuid {NOBODY} --regid {NOBODY} --clear-groups --inh-caps {held} --ambient-caps {held}"
    );
    let agent = Agent::start_in(&sandbox, &format!("{as_nobody} /run/agent {TEN_AN_HOUR}"))?;
    for command in ["ban 10.0.2.1", "reload"] {
        sandbox.exec("/run/agent", command)?;
    }
    [0, 2].into_iter().try_for_each(|client| pair.send_udp(V4, client, PORT, 15))?;
    assert_eq!(verdicts(&agent, 15)?, (10, 5));
    assert_eq!(capabilities(&agent)?, NET_ADMIN_PERFMON_BPF);
    Ok(())
}
