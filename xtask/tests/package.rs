//! The packages, unpacked outside the checkout and used. Nothing is installed.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use limiter_testbed::{Family, PATIENCE, Pair, Process, Sandbox, Signal, UdpSink, wait_until};

const XTASK: &str = env!("CARGO_BIN_EXE_xtask");
const UNIT: &str = "lib/systemd/system/limiter.service";

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_deb_and_the_tarball_work_away_from_the_checkout() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    // `cargo test --workspace` has built it.
    let built = |name| Path::new(XTASK).with_file_name(name);
    let mut package = Command::new(XTASK);
    package.arg("package").arg("--agent").arg(built("limiter-agent"));
    package.arg("--output").arg(folder);
    let made = quietly(&mut package)?;
    let [_, deb, _, tarball] = made.lines().collect::<Vec<_>>()[..] else { panic!("made: {made}") };
    let shell = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).env("DEB", deb).env("TARBALL", tarball);
        quietly(shell.current_dir(folder))
    };

    assert_eq!(shell("sha256sum --check SHA256SUMS")?.lines().count(), 4);
    let settings = shell("rpm --dbpath \"$PWD/rpmdb\" --query --configfiles --package *.rpm")?;
    assert_eq!(settings, "/etc/limiter/limiter.toml\n");
    shell(r#"dpkg-deb --raw-extract "$DEB" deb; mkdir -p tar/usr/local"#)?;
    shell(r#"tar -xf "$TARBALL" --strip-components=1 -C tar/usr/local"#)?;
    assert!(shell(r#"dpkg-deb --field "$DEB" Depends"#)?.contains("libc6 (>= "));
    assert_eq!(shell("cat deb/DEBIAN/conffiles")?, "/etc/limiter/limiter.toml\n");
    assert_eq!(shell("find deb tar -type l -o ! -user root -o -perm /022")?, "");
    shell("for script in deb/DEBIAN/p*; do sh -n $script; done")?;

    for (root, prefix, sample) in [
        ("deb", "deb/usr", "deb/etc/limiter/limiter.toml"),
        ("tar", "tar/usr/local", "tar/usr/local/share/doc/limiter/limiter.toml"),
    ] {
        let said = shell(&format!("{prefix}/bin/limiter-agent check --config {sample} 2>&1"))?;
        assert!(said.contains("web") && said.contains("8080"), "{said}");
        assert!(shell(&format!("zcat {prefix}/share/man/man1/limiter-agent.1"))?.contains("burst"));
        let completing = shell(&format!("grep -rl state-dir {prefix}/share/*sh*"))?;
        assert_eq!(completing.lines().count(), 3, "bash, fish and zsh:\n{completing}");

        // The unit's dependencies must be under the root too.
        let units = format!("{root}/usr/lib/systemd/system");
        shell(&format!("mkdir -p {units}; cp /lib/systemd/system/sysinit.target {units}"))?;
        shell(&format!(r#"systemd-analyze verify --man=no --root="$PWD/{root}" limiter.service"#))?;

        limits_and_notifies(&folder.join(prefix))?;
    }
    Ok(())
}

/// Runs the unit's own commands with the unit's capabilities, standing in for systemd.
fn limits_and_notifies(prefix: &Path) -> Result<()> {
    let unit = fs::read_to_string(prefix.join(UNIT))?;
    let setting = |key| unit.lines().find_map(|line| line.strip_prefix(key)).expect(key);
    let capabilities = setting("CapabilityBoundingSet=").replace("CAP_", ",+").replace(' ', "");
    assert_eq!(capabilities, ",+BPF,+PERFMON,+NET_ADMIN,+DAC_OVERRIDE");

    let (pair, binary) = (Pair::new()?, prefix.join("bin/limiter-agent"));
    let sandbox = Sandbox::new(&binary, &pair.server)?;
    let command = |key| {
        let bounds = format!("--no-new-privs --bounding-set -all{}", capabilities.to_lowercase());
        let mut command = sandbox.command_for("/usr/bin/setpriv", &bounds);
        let line = setting(key).replace("/etc/limiter/", "/run/");
        // Only the process itself knows its id in time.
        command.args(["/bin/sh", "-c", r#"WATCHDOG_PID=$$ exec limiter-agent "$@""#, "sh"]);
        command.args(line.split(' ').skip(1));
        command.env_clear().env("PATH", prefix.join("bin"));
        command
    };
    let config = "iface = 'server0'\n[[rule]]\nname = 'ten'\nport = 8080\nrate = '10/hour'\n";
    fs::write(sandbox.host_path("/run/limiter.toml"), config)?;
    let systemd = UnixDatagram::bind(sandbox.host_path("/run/notify"))?;
    systemd.set_read_timeout(Some(PATIENCE))?;
    let hear = |state: &str| {
        wait_until(state, || {
            let mut message = [0; 256];
            let length = systemd.recv(&mut message)?;
            Ok(str::from_utf8(&message[..length])?.lines().any(|line| line == state))
        })
    };

    let mut start = command("ExecStart=");
    // Long enough that unread notices cannot fill the socket while traffic is sent.
    start.env("NOTIFY_SOCKET", "/run/notify").env("WATCHDOG_USEC", "3000000");
    let mut agent = Process::spawn(start)?;
    hear("READY=1").map_err(|error| error.context(agent.stderr().unwrap_or_default()))?;
    hear("WATCHDOG=1")?;
    hear("WATCHDOG=1")?;

    let mut sink = UdpSink::bind(&pair.server, 8080)?;
    pair.send_udp(Family::V4, 0, 8080, 100)?;
    pair.send_udp(Family::V4, 2, 8080, 7)?;
    assert_eq!(sink.wait_for(17)?, 17);

    Process::spawn(command("ExecReload="))?.wait()?.success()?;
    hear("RELOADING=1")?;
    hear("READY=1")?;
    agent.signal(Signal::SIGTERM)?;
    hear("STOPPING=1")?;
    agent.wait()?.success()?;
    assert_eq!(sink.count()?, 17);
    Ok(())
}

/// What a command prints. It must succeed without a word of warning.
fn quietly(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && complaint.is_empty(), "{command:?}: {complaint}");
    Ok(String::from_utf8(output.stdout)?)
}
