//! The shipped action, under a real fail2ban.

use std::{fs, os::unix::fs::symlink};

use anyhow::{Context, Result};
use limiter_testbed::{Family, Process, UdpSink, wait_until};

use crate::{BINARY, CONTRIB, ONE_RULE, PORT, start};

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
const JAIL: &str = r#"[logins]
enabled = true
backend = polling
usedns = no
filter =
failregex = ^bad login from <ADDR>$
datepattern = {NONE}
logpath = /run/f2b/logins
maxretry = 1
action = limiter[control="/run/other.sock"]
"#;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn bans_stop_traffic_until_fail2ban_lifts_them() -> Result<()> {
    let (pair, agent) = start(&format!("control = '/run/other.sock'\n{ONE_RULE}"))?;
    let mut sink = UdpSink::bind(&pair.server, PORT)?;
    let sandbox = agent.sandbox();
    let folder = sandbox.host_path("/run/f2b");
    fs::create_dir_all(folder.join("action.d"))?;
    fs::copy(format!("{CONTRIB}/fail2ban/limiter.conf"), folder.join("action.d/limiter.conf"))?;
    symlink(BINARY, folder.join("limiter-agent"))?;
    for (name, contents) in [("fail2ban.conf", SERVER), ("jail.conf", JAIL), ("logins", "")] {
        fs::write(folder.join(name), contents)?;
    }
    let mut command = sandbox.command_for("fail2ban-server", "-c /run/f2b -f start");
    command.env("PATH", "/run/f2b:/usr/bin:/bin");
    let server = Process::spawn(command)?;
    let logged = |text| Ok(server.stderr()?.contains(text));
    wait_until("the jail", || logged("'logins' started")).context(server.stderr()?)?;

    let offenders = Family::BOTH.map(|family| pair.link.client_ip(family, 0));
    let wait_for_bans = |count: usize| {
        let listed = wait_until(&format!("{count} bans"), || {
            let lists = sandbox.run("list --json --control /run/other.sock")?.success()?;
            Ok(lists.matches("\"prefix\"").count() == count)
        });
        listed.context(server.stderr()?)
    };
    let send = |client| Family::BOTH.iter().try_for_each(|&of| pair.send_udp(of, client, PORT, 5));

    fs::write(
        folder.join("logins"),
        offenders.map(|ip| format!("bad login from {ip}\n")).concat(),
    )?;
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
