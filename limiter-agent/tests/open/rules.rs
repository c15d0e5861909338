//! A cap beside a rule's other keys, and beside other rules.

use std::net::SocketAddr;

use anyhow::Result;
use limiter_testbed::{Family, Listener, frames, wait_until, xdp::Mode};

use crate::common::PORT;
use crate::scene::{CAP, Home, RULE, Stage, abort, held_by};

in_every_mode!(forged_syns_fill_a_clients_slots_unless_they_are_challenged);

fn forged_syns_fill_a_clients_slots_unless_they_are_challenged(mode: Mode) -> Result<()> {
    let stage = Stage::new(Home::Container, Family::V4, mode)?;
    let agent = stage.start(&format!("{RULE}\nchallenge = 'always'"))?;
    // As a firewall at the victim's would, so that no reset frees the slots.
    stage.host.pair.lose("input", "tcp dport 1-1023")?;
    let forge = |client| {
        let syn =
            |port| frames::tcp_syn(SocketAddr::new(stage.client(client), port), stage.server());
        stage.send(&Vec::from_iter((1..=100).map(syn)))
    };
    forge(0)?;
    let held = stage.fill(0, CAP)?;
    held.iter().try_for_each(|connection| connection.exchange(100))?;
    assert_eq!(agent.packets("web", "challenged")?, 100 + CAP as u64, "the full key got a cookie");

    stage.reload(RULE)?;
    stage.assert_full(0)?;
    forge(2)?;
    stage.assert_full(2)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn keys_share_their_slots_from_before_the_start_and_after() -> Result<()> {
    // Clients 0 and 1 share a /24 and a /64, and so do 2 and 3.
    for (family, key, shares, apart) in [
        (Family::V4, "ipv4_prefix = 24", 1, Some(2)),
        (Family::V6, "", 1, Some(2)),
        (Family::V4, "key = 'all'", 2, None),
        (Family::V6, "key = 'destination'", 2, None),
        (
            Family::V4,
            "key = 'group'\n[groups]\na = ['10.0.1.1', '10.0.2.2']\nb = '10.0.0.0/8'",
            3,
            Some(1),
        ),
    ] {
        let stage = Stage::new(Home::Host, family, Mode::Generic)?;
        let _earlier = stage.open(0, 1)?;
        let _agent = stage.start(&format!("{RULE}\n{key}"))?;
        let _later = (stage.open(0, 1)?, stage.fill(shares, CAP - 2)?);
        apart.map(|client| stage.fill(client, CAP)).transpose()?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn sources_that_the_rule_leaves_out_and_the_hosts_own_connections_take_no_slot() -> Result<()> {
    let stage = Stage::on_the_host(Mode::Generic)?;
    let (host, link) = (&stage.host.pair.server, &stage.host.pair.link);
    let elsewhere = Listener::bind(&stage.host.pair.client, 9000)?;
    let outbound =
        || elsewhere.connect(host, link.server_ip(Family::V4), (stage.client(0), 9000).into());
    let others = || anyhow::Ok([stage.open(1, 1)?, stage.open(2, 1)?, vec![outbound()?]]);
    let _by_loopback =
        stage.listener.connect(host, [127, 0, 0, 1].into(), ([127, 0, 0, 1], PORT).into())?;
    let earlier = others()?;
    let flags = format!(
        "--iface server0 --mode generic --port any --max-open {CAP} --action reject --key all \
         --except {} --allow {} --metrics off",
        stage.client(1),
        stage.client(2)
    );
    let _agent = limiter_testbed::Agent::start_in(&stage.host.sandbox, &flags)?;
    let later = others()?;
    earlier.iter().chain(&later).flatten().try_for_each(|connection| connection.exchange(100))?;
    stage.fill(0, CAP).map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_rate_and_a_cap_both_apply_and_neither_pays_for_the_others_refusals() -> Result<()> {
    let stage = Stage::on_the_host(Mode::Generic)?;
    let agent = stage.start(&format!("{RULE}\nunit = 'connections'\nrate = '5/hour'"))?;
    let mut held = stage.fill(0, CAP)?;
    held.drain(..2).try_for_each(|connection| abort(connection.server))?;
    stage.wait_until_held(CAP - 2)?;
    held.extend(stage.fill(0, 1)?);
    assert_eq!(held_by(&agent, stage.client(0))?, CAP as u64 - 1);
    agent.report(&format!("refill {}", stage.client(0)))?;
    stage.fill(0, 1).map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_later_rules_refusal_gives_the_slot_back() -> Result<()> {
    let stage = Stage::on_the_host(Mode::Generic)?;
    let total = format!("[[rule]]\nport = {PORT}\nkey = 'all'\nmax_open = 1\naction = 'reject'");
    let agent = stage.start(&format!("{RULE}\n{total}"))?;
    let _held = stage.fill(2, 1)?;
    for _ in 0..3 * CAP {
        assert!(stage.dial(0)?.is_none());
    }
    assert_eq!([agent.packets("web", "rejected")?, held_by(&agent, stage.client(0))?], [0, 0]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_delayed_syn_keeps_its_slot_while_it_waits() -> Result<()> {
    let stage = Stage::on_the_host(Mode::Generic)?;
    let leaky = "unit = 'connections'\nrate = '1/hour'\nburst = 9\nalgorithm = 'leaky-bucket'";
    let agent = stage.start(&format!("max_open = 3\n{leaky}"))?;
    stage.host.pair.lose("input", "tcp dport 1-1023")?;
    let syn = |port| frames::tcp_syn(SocketAddr::new(stage.client(0), port), stage.server());
    stage.send(&[1, 2, 3].map(syn))?;
    wait_until("over a second to pass", || Ok(stage.home().counter("TcpExtTCPSynRetrans")? > 1))?;
    stage.send(&[syn(4)])?;
    assert_eq!([agent.packets("web", "delayed")?, agent.packets("web", "dropped")?], [2, 1]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn going_over_the_cap_starts_a_penalty_that_spares_open_connections() -> Result<()> {
    for rate in ["", "unit = 'connections'\nrate = 1000", "key = 'all'"] {
        let stage = Stage::on_the_host(Mode::Generic)?;
        let (agent, client) =
            (stage.start(&format!("{RULE}\npenalty = '1h'\n{rate}"))?, stage.client(0));
        let mut held = stage.fill(0, CAP)?;
        abort(held.remove(0).server)?;
        stage.wait_until_held(CAP - 1)?;
        stage.assert_full(0)?;
        held.iter().try_for_each(|connection| connection.exchange(100))?;
        let explained = stage.host.sandbox.run(&format!("explain {client}"))?.success()?;
        assert!(explained.contains("3 of 4 open connections"), "{explained}");
        assert!(explained.contains("under a penalty for"), "{explained}");
        assert_eq!(explained.contains("tokens"), rate.contains("rate"), "{explained}");
        if !rate.contains("all") {
            agent.report(&format!("refill {client}"))?;
            stage.fill(0, 1)?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_dry_run_refuses_nobody_and_shows_all_that_is_held() -> Result<()> {
    let stage = Stage::on_the_host(Mode::Generic)?;
    let agent = stage.start_with(RULE, "--dry-run")?;
    let held = stage.open(0, CAP + 3)?;
    held.iter().try_for_each(|connection| connection.exchange(100))?;
    assert_eq!([agent.packets("web", "would_refuse")?, held_by(&agent, stage.client(0))?], [3, 7]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn top_ranks_holders_with_a_cap_and_without() -> Result<()> {
    let stage = Stage::new(Home::Container, Family::V4, Mode::Generic)?;
    let agent = stage.start("unit = 'connections'\nrate = 1000")?;
    let _held = (stage.open(0, 2)?, stage.open(2, 3)?);
    for (max_open, shown) in [(None, "3  10.0.2.1"), (Some(CAP), "3 of 4  10.0.2.1")] {
        let holder = |client, open| serde_json::json!({"rule": "web", "key": stage.client(client), "open": open, "max_open": max_open});
        assert_eq!(
            agent.report("top --by open")?["keys"],
            serde_json::json!([holder(2, 3), holder(0, 2)])
        );
        let text = stage.host.sandbox.run("top --by open --once")?.success()?;
        assert!(text.contains(shown), "{text}");
        stage.reload(RULE)?;
    }
    assert_eq!(agent.report("status")?["rules"][0]["max_open"]["open"], 5);
    Ok(())
}
