//! docs/nginx.md, and the rows of docs/migrating.md on open connections, against the real programs.

use std::{
    io::{Read, Write},
    net::{IpAddr, TcpStream},
};

use anyhow::Result;
use limiter_testbed::{
    Agent, Container, Family::V4, Listener, Nginx, Pair, Sandbox, raise_descriptor_limit,
    wait_until,
};

use crate::common::{BINARY, PORT, page::Page};

/// Starts a request on each of `count` connections, and returns those that were not refused.
fn hold(pair: &Pair, from: IpAddr, port: u16, count: usize, request: &str) -> Vec<TcpStream> {
    let connect = |_| {
        let mut stream = pair.client.connect(from, pair.link.server(V4, port)).ok()?;
        stream.write_all(request.as_bytes()).ok().map(|()| stream)
    };
    (0..count).filter_map(connect).collect()
}

fn protect_nginx(in_a_container: bool) -> Result<()> {
    const SLOW: &str = "GET / HTTP/1.1\r\n";
    raise_descriptor_limit()?;
    let pair = Pair::new()?;
    let (host, [attacker, again]) =
        (&pair.server, [7, 8].map(|it| IpAddr::from([203, 0, 113, it])));
    host.ip(&format!(
        "link set server0 down
         link set server0 name eth0 up
         route add 203.0.113.0/24 via {}",
        pair.link.client_ip(V4, 0)
    ))?;
    pair.client.ip(&format!("address add {attacker} dev lo\naddress add {again} dev lo"))?;
    let container = in_a_container.then(|| Container::start(host, 2)).transpose()?;
    container.iter().try_for_each(|container| container.publish(80, 80))?;
    let home = container.as_ref().map_or(host, |container| &container.namespace);
    // A worker's connections include its two listeners.
    let _nginx =
        Nginx::with_room_for(562, home, "server { listen 80 backlog=1024; return 200 ok; }", "")?;
    let url = format!("-q --noproxy * -sSm 5 http://{}/", pair.link.server(V4, 80));
    let is_up = || pair.client.exec("curl", &url).is_ok();

    wait_until("the site to be up", || Ok(is_up()))?;
    wait_until("nginx to close that", || {
        Ok(home.exec("ss", "-Htn state established state close-wait")?.is_empty())
    })?;
    // Once it is nearly full, nginx makes room by closing connections that it has not read from yet.
    let mut held = Vec::new();
    for count in [520].into_iter().chain([1; 40]) {
        held.extend(hold(&pair, attacker, 80, count, SLOW));
        wait_until("nginx to read them", || {
            let sockets = home.exec("ss", "-HtniO state established")?;
            let is_read =
                |socket: &&str| socket.starts_with("0 ") && socket.contains("bytes_received");
            Ok(sockets.lines().filter(is_read).count() == held.len())
        })?;
    }
    wait_until("the site to be down", || Ok(!is_up()))?;
    let mut page =
        Page::open(include_str!("../../../docs/nginx.md"), BINARY, &Sandbox::new(BINARY, host)?)?;
    page.run("limiter.toml")?;
    page.run("check")?;
    let _agent = page.start("--config")?;
    page.run("top")?;
    assert!(!is_up());
    page.run("--close")?;
    assert_eq!(home.exec("ss", "-Htn state established")?, "");
    wait_until("the site to be up again", || Ok(is_up()))?;
    let held_again = hold(&pair, again, 80, 80, SLOW);
    assert_eq!(held_again.len(), 50);
    page.run("explain")?;
    assert!(is_up());
    page.finish()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn protect_nginx_works_as_written() -> Result<()> {
    protect_nginx(false)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn protect_nginx_works_as_written_in_a_container() -> Result<()> {
    protect_nginx(true)
}

/// The code in the row's "There" cell, and our flags.
fn row(limiter: &str) -> (&'static str, &'static str) {
    let mut rows = include_str!("../../../docs/migrating.md").lines();
    let row = rows.find(|row| row.starts_with(&format!("| {limiter} |"))).expect(limiter);
    let code: Vec<_> = row.split('`').skip(1).step_by(2).collect();
    (code[code.len() - 2], code[code.len() - 1])
}

/// How many of eight each of three clients gets. The first two share a /24.
fn admitted<T>(protect: impl FnOnce(&Pair) -> Result<T>) -> Result<[usize; 3]> {
    let pair = Pair::new()?;
    let (_listener, _guard) = (Listener::bind(&pair.server, PORT)?, protect(&pair)?);
    let held = [0, 1, 2].map(|client| hold(&pair, pair.link.client_ip(V4, client), PORT, 8, ""));
    Ok(held.each_ref().map(Vec::len))
}

fn ours(flags: &str) -> Result<[usize; 3]> {
    let flags = format!("--iface server0 --port {PORT} {flags}");
    admitted(|pair| Agent::start(BINARY, &pair.server, &flags))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn ct_count_and_connlimit_admit_the_same_connections() -> Result<()> {
    let (theirs, flags) = row("nftables `ct count`");
    let chain = format!("type filter hook input priority 0; tcp dport {PORT} {theirs};");
    let table = format!("table ip limits {{ chain input {{ {chain} }}; }}");
    assert_eq!(ours(flags)?, admitted(|pair| pair.server.nft(&table))?);

    let (theirs, flags) = row("connlimit");
    let rule = format!("-A INPUT -p tcp --syn -m connlimit {theirs}");
    assert_eq!(ours(flags)?, admitted(|pair| pair.server.exec("iptables", &rule))?);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn limit_conn_serves_as_many_at_once() -> Result<()> {
    let ((theirs, flags), pair) = (row("nginx `limit_conn`"), Pair::new()?);
    // It counts a connection only while that has a request, so this one is slow to answer.
    let slowly = format!("{theirs}; limit_rate 100; add_header Padding {};", "x".repeat(3000));
    let _nginx = Nginx::start(
        &pair.server,
        "limit_conn_zone $binary_remote_addr zone=clients:1m;",
        &slowly,
    )?;
    let request = "GET / HTTP/1.0\r\n\r\n";
    let held =
        [0, 1, 2].map(|client| hold(&pair, pair.link.client_ip(V4, client), PORT, 8, request));
    let is_served = |mut stream: &TcpStream| {
        let mut start = [0; 12];
        stream.read_exact(&mut start).is_ok() && start.ends_with(b"200")
    };
    assert_eq!(
        ours(flags)?,
        held.each_ref().map(|held| held.iter().filter(|it| is_served(it)).count())
    );
    Ok(())
}
