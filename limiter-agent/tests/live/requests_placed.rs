//! The HTTP program behind a proxy, on loopback, in a fleet, and through reloads and restarts.

use std::fs;

use anyhow::Result;
use limiter_testbed::{
    Agent,
    Family::{self, V4},
    Fleet, Link, Namespace, Nginx, Pair, Redis, Sandbox, Signal, wait_until,
    xdp::Mode,
};

use crate::common::{BINARY, CONFIG, Host, assert_mentions};
use crate::{
    scene::attached,
    web::{Site, TWO_LOGINS, curl, get},
};

const STATUS: &str = "--output /dev/null --write-out %{http_code}";

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn two_clients_behind_one_proxy_are_limited_separately() -> Result<()> {
    let site = Site::new(
        Mode::Native,
        &format!("{TWO_LOGINS} --key header:X-Forwarded-For --from 10.0.0.0/16"),
    )?;
    let proxy = &site.pair.client;
    let forward = format!(
        "proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; proxy_pass http://{}/login;",
        site.address(V4)
    );
    let _nginx = Nginx::start(
        proxy,
        &format!("server {{ listen 80; listen [::]:80; location / {{ {forward} }} }}"),
        "",
    )?;
    for (from, to) in [("127.0.0.2", "127.0.0.1"), ("127.0.0.3", "127.0.0.1"), ("::1", "[::1]")] {
        let ask = |forged| {
            curl(
                proxy,
                &format!(
                    "{STATUS} --interface {from} -H X-Forwarded-For:9.9.9.{forged} http://{to}/"
                ),
            )
        };
        assert_eq!((1..4).map(ask).collect::<Result<Vec<_>>>()?, ["200", "200", "429"], "{from}");
    }
    assert_mentions(
        &site.agent.sandbox().run("top --once")?.success()?,
        &["127.0.0.2", "127.0.0.3"],
    );
    site.agent.sandbox().run("refill 127.0.0.2")?.success()?;
    assert_eq!(curl(proxy, &format!("{STATUS} --interface 127.0.0.2 http://127.0.0.1/"))?, "200");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_key_in_a_header_is_not_shown() -> Result<()> {
    let site = Site::new(
        Mode::Native,
        &format!("{TWO_LOGINS} --key header:X-Api-Key --from 10.0.0.0/16"),
    )?;
    let ask = |key| {
        curl(
            &site.pair.client,
            &format!("{STATUS} -H x-api-key:{key} http://{}/login", site.address(V4)),
        )
    };
    assert_eq!(
        ["hunter2", "hunter2", "hunter2", "hunter3"].map(|key| ask(key).unwrap()),
        ["200", "200", "429", "200"]
    );
    let top = site.agent.sandbox().run("top --once")?.success()?;
    assert!(top.contains("value #") && !top.contains("hunter"), "{top}");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_responds_for_a_container_behind_dnat() -> Result<()> {
    let (pair, container) = (Pair::new()?, Namespace::new()?);
    let inside = Link::connect(&pair.server, &container, 1)?;
    container.ip(&format!("route add 10.0.0.0/16 via {}", inside.client_ip(V4, 0)))?;
    pair.server.sysctl("net/ipv4/ip_forward", "1")?;
    let chain = format!(
        "type nat hook prerouting priority dstnat; tcp dport 8080 dnat to {};",
        inside.server_ip(V4)
    );
    pair.server.exec_with_input(
        "nft",
        "-f -",
        &format!("table ip nat {{ chain published {{ {chain} }}; }}"),
    )?;
    let agent = Agent::start(BINARY, &pair.server, &format!("--iface server0 {TWO_LOGINS}"))?;
    let site = Site { agent, nginx: Nginx::start(&container, "", "")?, pair };
    let mut stream = site.connect(V4)?;
    assert_eq!([(); 3].map(|()| get(&mut stream, "/login").unwrap()), [200, 200, 429]);
    wait_until("its socket to close", || {
        Ok(container.exec("ss", "-Htn state connected")?.is_empty())
    })
}

/// As behind a TLS terminator on the same host.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_responds_on_loopback() -> Result<()> {
    let host = Namespace::new()?;
    let _nginx = Nginx::start(&host, "", "")?;
    let _agent = Agent::start(BINARY, &host, &format!("--iface lo {TWO_LOGINS}"))?;
    for address in ["127.0.0.1", "[::1]"] {
        let ask = |_| curl(&host, &format!("{STATUS} http://{address}:8080/login"));
        assert_eq!((0..3).map(ask).collect::<Result<Vec<_>>>()?, ["200", "200", "429"]);
    }
    assert_eq!(host.exec("ss", "-Htn state established")?, "");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_fleet_shares_a_limit_on_a_header() -> Result<()> {
    let fleet = Fleet::new(BINARY, 2)?;
    let _redis = Redis::start(&fleet.hub, "")?;
    let serve = |node: usize| Nginx::start(fleet.nodes[node].sandbox.namespace(), "", "");
    let _servers = [serve(0)?, serve(1)?];
    let agents = fleet.start_all(&format!(
        "{TWO_LOGINS} --algorithm fixed-window --key header:X-Api-Key --from 10.0.0.0/8 --cluster --redis redis://{}",
        Fleet::HUB
    ))?;
    let ask = |(node, key)| {
        Fleet::wait_until_synced(&[&agents[0], &agents[1]]).unwrap();
        curl(
            &fleet.hub,
            &format!("{STATUS} -H X-Api-Key:{key} http://{}/login", fleet.address_of(node)),
        )
        .unwrap()
    };
    assert_eq!(
        [(0, "k"), (1, "k"), (0, "k"), (1, "k"), (1, "l")].map(ask),
        ["200", "200", "429", "429", "200"]
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_program_is_there_only_while_a_rule_counts_requests() -> Result<()> {
    for mode in [Mode::Native, Mode::Tc] {
        let Host { pair, sandbox, .. } = Host::new()?;
        let nginx = Nginx::start(&pair.server, "", "")?;
        let write =
            |more: &str| sandbox.write(CONFIG, format!("[[rule]]\nport = 1\nrate = 1\n{more}"));
        let requests =
            "[[rule]]\nport = 8080\nrate = '2/h'\nunit = 'requests'\naction = 'respond'\n";
        write("")?;
        let agent =
            Agent::start_in(&sandbox, &format!("--iface server0 --mode {mode} --config {CONFIG}"))?;
        let site = Site { agent, nginx, pair };
        let reload = |more: &str| write(more).and_then(|()| sandbox.run("reload")?.success());
        let mut stream = site.connect(V4)?;

        reload(requests)?;
        assert_eq!(get(&mut stream, "/")?, 200);
        reload(&format!("{requests}http_status = 503"))?;
        assert_eq!(site.statuses(V4, 2)?, [200, 503]);
        reload("")?;
        assert_eq!(site.statuses(V4, 1)?, [200]);
        assert_eq!(attached(&site.pair.server, "server0")?, [mode]);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_pin_keeps_responding_without_the_agent() -> Result<()> {
    let Host { pair, sandbox, .. } = Host::new()?;
    let nginx = Nginx::start(&pair.server, "", "")?;
    fs::create_dir(sandbox.host_path("/run/bpf"))?;
    sandbox.exec("mount", "-t bpf bpf /run/bpf")?;
    let start = || {
        Agent::start_in(&sandbox, &format!("--iface server0 --pin /run/bpf/limiter {TWO_LOGINS}"))
    };
    let mut site = Site { agent: start()?, nginx, pair };
    assert_eq!(site.statuses(V4, 1)?, [200]);
    site.agent.signal(Signal::SIGKILL)?;
    assert_eq!(site.statuses(V4, 2)?, [200, 429]);

    site.agent = start()?;
    assert_eq!(
        (site.statuses(V4, 1)?, site.statuses(Family::V6, 3)?),
        (vec![429], vec![200, 200, 429])
    );
    site.agent.signal(Signal::SIGKILL)?;
    sandbox.run("detach --pin /run/bpf/limiter")?.success()?;
    assert_eq!(
        (site.statuses(V4, 1)?, attached(&site.pair.server, "server0")?),
        (vec![200], vec![])
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn check_says_what_cannot_be_seen() -> Result<()> {
    let outcome = Sandbox::new(BINARY, &Namespace::new()?)?.run(&format!("check {TWO_LOGINS}"))?;
    let said = outcome.stdout + &outcome.stderr;
    assert_mentions(
        &said,
        &["TLS", "HTTP/2", "split or pipelined", "unit = \"connections\"", "\"/login\"", "429"],
    );
    Ok(())
}
