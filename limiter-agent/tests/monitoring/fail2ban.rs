//! The shipped action, under a real fail2ban.

use std::{
    fs::{self, File},
    io::Write,
    net::IpAddr,
    os::unix::fs::symlink,
};

use anyhow::{Context, Result};
use limiter_testbed::{Agent, Family, Family::V4, Process, Sandbox, Signal, UdpSink, wait_until};

use crate::common::{BINARY, PORT};
use crate::{CONTRIB, ONE_RULE, start};

const SERVER: &str = "[Definition]
loglevel = INFO
logtarget = STDERR
syslogsocket = auto
socket = /run/f2b/socket
pidfile = /run/f2b/pid
dbfile = None
dbpurgeage = 1d
allowipv6 = yes
";

const PLAIN: &str = "action = limiter";

/// Each has a log of its own name. Without `tail`, fail2ban skips the undated lines that are there at
/// its first read, which comes a moment after it says that the jail has started.
fn jail(name: &str, seconds: i32, options: &str) -> String {
    format!(
        "[{name}]
enabled = true
backend = polling
usedns = no
filter =
failregex = ^bad login from <ADDR>$
datepattern = {{NONE}}
logpath = /run/f2b/{name} tail
maxretry = 1
bantime = {seconds}
{options}
"
    )
}

struct Fail2ban {
    server: Process,
    sandbox: Sandbox,
}

impl Fail2ban {
    fn start(sandbox: &Sandbox, jails: &[(&str, i32, &str)]) -> Result<Self> {
        let folder = sandbox.host_path("/run/f2b");
        fs::create_dir_all(folder.join("action.d"))?;
        fs::copy(format!("{CONTRIB}/fail2ban/limiter.conf"), folder.join("action.d/limiter.conf"))?;
        symlink(BINARY, folder.join("limiter-agent"))?;
        fs::write(folder.join("fail2ban.conf"), SERVER)?;
        let sections = jails.iter().map(|&(name, seconds, options)| jail(name, seconds, options));
        fs::write(folder.join("jail.conf"), String::from_iter(sections))?;
        jails.iter().try_for_each(|(name, ..)| fs::write(folder.join(name), ""))?;
        let mut command = sandbox.command_for("fail2ban-server", "-c /run/f2b -f start");
        command.env("PATH", "/run/f2b:/usr/bin:/bin");
        let fail2ban = Self { server: Process::spawn(command)?, sandbox: sandbox.clone() };
        jails
            .iter()
            .try_for_each(|(name, ..)| fail2ban.wait_for_log(&format!("'{name}' started")))?;
        Ok(fail2ban)
    }

    fn wait_for_log(&self, text: &str) -> Result<()> {
        let found = wait_until(text, || Ok(self.server.stderr()?.contains(text)));
        found.context(self.server.stderr()?)
    }

    fn fail_logins(&self, jail: &str, offenders: &[IpAddr]) -> Result<()> {
        let mut log =
            File::options().append(true).open(self.sandbox.host_path("/run/f2b").join(jail))?;
        Ok(offenders.iter().try_for_each(|ip| writeln!(log, "bad login from {ip}"))?)
    }

    fn wait_for(&self, command: &str, word: &str, count: usize) -> Result<()> {
        let listed = wait_until(&format!("{count} of {word} in {command}"), || {
            Ok(self.sandbox.run(command)?.success()?.matches(word).count() == count)
        });
        listed.context(self.server.stderr()?)
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn bans_stop_traffic_until_fail2ban_lifts_them() -> Result<()> {
    let (pair, agent) = start(&format!("control = '/run/other.sock'\n{ONE_RULE}"))?;
    let mut sink = UdpSink::bind(&pair.server, PORT)?;
    let sandbox = agent.sandbox();
    let fail2ban = Fail2ban::start(
        sandbox,
        &[("logins", -1, r#"action = limiter[control="/run/other.sock"]"#)],
    )?;

    let offenders = Family::BOTH.map(|family| pair.link.client_ip(family, 0));
    let wait_for_bans =
        |count| fail2ban.wait_for("list --control /run/other.sock", "until removed", count);
    let send = |client| Family::BOTH.iter().try_for_each(|&of| pair.send_udp(of, client, PORT, 5));

    fail2ban.fail_logins("logins", &offenders)?;
    wait_for_bans(2)?;
    send(0)?;
    send(1)?;
    wait_until("drops", || Ok(agent.metric(r#"limiter_list_packets_total{list="ban"}"#)? == 10))?;
    assert_eq!(sink.wait_for(10)?, 10);
    assert_eq!([sink.count_from(offenders[0])?, sink.count_from(offenders[1])?], [0, 0]);

    let unban = sandbox.command_for("fail2ban-client", "-c /run/f2b unban --all");
    Process::spawn(unban)?.wait()?.success()?;
    wait_for_bans(0)?;
    send(0)?;
    assert_eq!(sink.wait_for(20)?, 20);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_short_jail_lifts_neither_a_long_ones_ban_nor_one_made_by_hand() -> Result<()> {
    let (pair, agent) = start(ONE_RULE)?;
    agent.report("ban 192.0.2.1 --by fail2ban-short")?;
    let jails = [
        ("long", 300, PLAIN),
        ("short", 3, PLAIN),
        ("web", 300, r#"action = limiter[ports="80,443", flags="--close"]"#),
    ];
    let fail2ban = Fail2ban::start(agent.sandbox(), &jails)?;
    fail2ban.wait_for("list", "192.0.2.1", 0)?;
    let [x, y, z] = [0, 1, 2].map(|client| pair.link.client_ip(V4, client));
    fail2ban.fail_logins("long", &[x])?;
    fail2ban.fail_logins("web", &[z])?;
    agent.report(&format!("ban {y}"))?;
    fail2ban.wait_for("list", "by fail2ban-", 2)?;
    fail2ban.fail_logins("short", &[x, y])?;
    fail2ban.wait_for("events", "by fail2ban-short: 1 failures", 2)?;
    fail2ban.wait_for_log(&format!("[short] Unban {y}"))?;
    fail2ban.wait_for("list", "short", 0)?;
    let arriving = [(0, PORT), (1, PORT), (2, PORT), (2, 80)]
        .map(|(client, port)| pair.arriving(V4, client, port, 1).unwrap());
    assert_eq!(arriving, [0, 0, 1, 0]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn what_fail2ban_does_while_the_agent_is_stopped_holds_when_it_starts() -> Result<()> {
    let (pair, agent) = start(ONE_RULE)?;
    let sandbox = agent.sandbox().clone();
    let fail2ban = Fail2ban::start(&sandbox, &[("long", 300, PLAIN), ("short", 6, PLAIN)])?;
    let [a, b] = [0, 1].map(|client| pair.link.client_ip(V4, client));
    fail2ban.fail_logins("short", &[a])?;
    fail2ban.wait_for("events", "by fail2ban-short", 1)?;
    agent.stop(Signal::SIGTERM)?;
    fail2ban.fail_logins("long", &[b; 3])?;
    fail2ban.wait_for_log(&format!("[short] Unban {a}"))?;
    fail2ban.wait_for("list --state-dir /var/lib/limiter", "by fail2ban-long", 1)?;
    let _agent = Agent::start_in(&sandbox, "--iface server0 --config /run/limiter.toml")?;
    wait_until("A to get in", || Ok(pair.arriving(V4, 0, PORT, 1)? == 1))?;
    assert_eq!(pair.arriving(V4, 1, PORT, 1)?, 0);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_ban_covers_the_jails_ports_and_protocol_and_a_stop_lifts_all_at_once() -> Result<()> {
    let (_pair, agent) = start(ONE_RULE)?;
    // As the `jail.conf` that comes with fail2ban calls its `banaction`.
    let called = |banaction, port, protocol| {
        format!(
            r#"action = {banaction}[port="{port}", protocol="{protocol}", chain="<known/chain>"]"#
        )
    };
    let jails = [
        ("a", 300, &*called("limiter", "http,https", "tcp")),
        ("b", 300, &*called("limiter", "0:65535", "udp")),
        ("c", 300, &*called("limiter[type=allports]", "ssh", "tcp")),
        ("d", 300, &*called("limiter", "ftp-data, 8000:8099", "tcp,udp")),
    ];
    let mut fail2ban = Fail2ban::start(agent.sandbox(), &jails)?;
    let offenders = [1, 2, 3].map(|host| IpAddr::from([192, 0, 2, host]));
    jails.iter().try_for_each(|(name, ..)| fail2ban.fail_logins(name, &offenders))?;
    for scope in [
        "a, from ports 80 and 443 over TCP:",
        "b, from any port over UDP:",
        "c, from any port over TCP:",
        "d, from ports 20 and 8000-8099:",
    ] {
        fail2ban.wait_for("list", &format!("by fail2ban-{scope}"), 3)?;
    }
    fail2ban.server.signal(Signal::SIGTERM)?;
    fail2ban.wait_for("list", "fail2ban", 0)?;
    fail2ban.wait_for("events", "removed the ban", jails.len())
}
