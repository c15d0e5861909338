//! Bans by several owners, of several prefixes, and from some ports.

use std::{fs, net::SocketAddr};

use anyhow::Result;
use limiter_testbed::{
    Family::{V4, V6},
    Listener, Process, Signal, wait_until,
};

use crate::common::{BINARY, PORT, assert_mentions};
use crate::new_host;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_address_is_banned_while_any_owners_ban_holds() -> Result<()> {
    let host = new_host()?;
    let agent = host.start("--rate 1000")?;
    let arriving =
        || anyhow::Ok([host.pair.arriving(V4, 0, PORT, 1)?, host.pair.arriving(V6, 0, PORT, 1)?]);
    host.output("ban 10.0.1.1 fd00:0:0:1::1 --by long --for 1h")?;
    host.output("ban 10.0.1.1 fd00:0:0:1::1 --by short --for 100ms")?;
    host.output("ban 10.0.1.1")?;
    wait_until("the short bans to end", || Ok(!host.output("list")?.contains("short")))?;
    assert_eq!(arriving()?, [0, 0]);
    let answer = host.output("unban 10.0.1.1 fd00:0:0:1::1 --by long")?;
    assert!(
        answer.starts_with("10.0.1.1 is still banned: the ban of 10.0.1.1 by \"cli\""),
        "{answer}"
    );
    assert_eq!(arriving()?, [0, 1]);

    host.output("ban 10.0.1.1 --by other")?;
    agent.stop(Signal::SIGKILL)?;
    let _agent = host.start("--rate 1000")?;
    host.output("unban 10.0.1.1 --by cli")?;
    assert_eq!(arriving()?, [0, 1]);
    host.output("unban 10.0.1.1")?;
    assert_eq!(arriving()?, [1, 1]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_ban_from_some_ports_leaves_the_others_alone() -> Result<()> {
    let host = new_host()?;
    let agent = host.start("--rate 1000")?;
    let arriving = |family, client| -> Result<Vec<_>> {
        [22, 80, 85, 9000]
            .into_iter()
            .map(|port| host.pair.arriving(family, client, port, 1))
            .collect()
    };
    host.output("ban 10.0.1.0/24 fd00:0:0:1::/64 --port 80-89")?;
    host.output("ban 10.0.1.1 --port 22 --port 80 --by ann")?;
    host.output("allow fd00:0:0:1::2")?;
    agent.stop(Signal::SIGKILL)?;
    let _agent = host.start("--rate 1000")?;
    assert_eq!(
        [arriving(V4, 0)?, arriving(V4, 1)?, arriving(V4, 2)?],
        [[0, 0, 0, 1], [1, 0, 0, 1], [1; 4]]
    );
    assert_eq!([arriving(V6, 0)?, arriving(V6, 1)?], [[1, 0, 0, 1], [1; 4]]);
    assert!(
        host.output("explain 10.0.1.2")?.starts_with("10.0.1.2: banned from ports 80-89 until")
    );

    host.output("unban 10.0.1.0/24 --port 85")?;
    host.output("unban 10.0.1.1")?;
    assert_eq!(arriving(V4, 0)?, [1, 0, 1, 1]);
    assert_mentions(&host.output("list")?, &["from ports 80-84 and 86-89"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn lists_of_ports_are_limited_and_one_that_is_unused_makes_room() -> Result<()> {
    let host = new_host()?;
    let _agent = host.start("--rate 1000")?;
    (1001..=1064)
        .try_for_each(|port| host.output(&format!("ban 10.0.1.1 --port {port}")).map(drop))?;
    assert_mentions(
        &host.sandbox.run("ban 10.0.1.2 --port 99")?.stderr,
        &["64 different lists of ports"],
    );
    host.output("unban 10.0.1.1 --port 1001")?;
    host.output("ban 10.0.1.2 --port 99")?;
    for (client, port, expected) in
        [(0, 1064, 0), (0, 1001, 1), (0, 99, 1), (1, 99, 0), (1, 1001, 1)]
    {
        assert_eq!(host.pair.arriving(V4, client, port, 1)?, expected, "{client} to {port}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn close_and_the_guard_of_ones_session_go_by_the_ports() -> Result<()> {
    let host = new_host()?;
    let _agent = host.start("--rate 1000")?;
    let client = host.pair.link.client_ip(V4, 0);
    let connect = |port| {
        let to = SocketAddr::new(host.pair.link.server_ip(V4), port);
        Listener::bind(&host.pair.server, port)?.connect(&host.pair.client, client, to)
    };
    let (ssh, _web) = (connect(22)?, connect(80)?);
    let ban = |ports| {
        let mut command =
            host.sandbox.command_for(BINARY, &format!("ban {client} --close --port {ports}"));
        command.env("SSH_CONNECTION", format!("{client} 50000 10.0.0.1 22"));
        Process::spawn(command)?.wait()
    };
    assert_mentions(&ban("22,80")?.stderr, &["--force"]);
    assert_mentions(&ban("80")?.success()?, &["closed 1 open connection"]);
    ssh.exchange(100)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_list_on_standard_input_is_one_change_and_is_listed_across_pages() -> Result<()> {
    let host = new_host()?;
    let _agent = host.start("--rate 1000 --allow 192.0.2.9")?;
    let ban = |text: &str| {
        let path = host.sandbox.host_path("/run/input");
        fs::write(&path, text)?;
        let mut command = host.sandbox.command("ban - --by feed");
        command.stdin(fs::File::open(path)?);
        Process::spawn(command)?.wait()
    };
    let lines: String =
        (0..10_000).map(|it| format!("11.0.{}.{} ; bad\r\n", it / 256, it % 256)).collect();
    let list = format!("\u{feff}# a feed\r\n{lines}10.0.1.1\r\n10.0.1.1");
    for (text, status, cause) in [
        (format!("{list}\n10.0.0.256"), 2, "standard input:10004"),
        (format!("{list}\n192.0.2.9"), 1, "192.0.2.9 is allowed"),
        ("# nothing\n".into(), 2, "holds no prefixes"),
    ] {
        let outcome = ban(&text)?;
        assert!(
            outcome.status.code() == Some(status) && outcome.stderr.contains(cause),
            "{outcome:?}"
        );
        assert_eq!(host.output("list")?, "no bans or allowances\n");
    }
    assert_eq!(ban(&list)?.success()?, "banned 10001 prefixes, by \"feed\"\n");
    assert_eq!(host.pair.arriving(V4, 0, PORT, 1)?, 0);
    assert_eq!(
        [
            host.report("list")?["bans"].as_array().unwrap().len(),
            host.output("list")?.lines().count()
        ],
        [10_001; 2]
    );
    assert_eq!(host.events("")?[1]["left_out"], 9001);
    Ok(())
}
