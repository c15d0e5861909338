//! Which packets a ban covers, and which bans an `unban` lifts.

use anyhow::Result;
use limiter_testbed::{Family::V4, Listener, Signal, xdp::Mode};
use serde_json::{Value, json};

use crate::common::{Host, failure};

const RULE: &str = "--port 1 --rate 1";

fn bans(host: &Host, field: &str) -> Result<Vec<Value>> {
    let list = host.report("list")?;
    Ok(list["bans"].as_array().into_iter().flatten().map(|ban| ban[field].clone()).collect())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn lifting_any_port_leaves_a_ban_of_every_packet() -> Result<()> {
    let host = Host::new()?.in_mode(Mode::Tc);
    let (_agent, client) = (host.start(RULE)?, host.pair.link.client_ip(V4, 0));
    for scope in ["", "--port 80", "--port any --by other"] {
        host.output(&format!("ban {client} {scope}"))?;
    }
    host.output(&format!("unban {client} --port any"))?;
    assert_eq!(bans(&host, "ports")?, [Value::Null]);
    assert_eq!(host.pair.arriving(V4, 0, 8080, 1)?, 0);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_ban_covers_only_its_protocol_and_still_does_after_a_restart() -> Result<()> {
    let host = Host::new()?.in_mode(Mode::Native);
    let (pair, agent) = (&host.pair, host.start(RULE)?);
    let [tcp, udp] = [0, 1].map(|client| pair.link.client_ip(V4, client));
    host.output(&format!("ban {tcp} --port http,8000:8099 --proto tcp"))?;
    host.output(&format!("ban {udp} --proto udp"))?;
    agent.stop(Signal::SIGTERM)?;
    let agent = host.start(RULE)?;
    assert_eq!(bans(&host, "proto")?, [json!("tcp"), json!("udp")]);
    assert_eq!([pair.arriving(V4, 0, 80, 1)?, pair.arriving(V4, 1, 80, 1)?], [1, 0]);
    let (listener, server) = (Listener::bind(&pair.server, 80)?, pair.link.server(V4, 80));
    listener.connect(&pair.client, udp, server)?.exchange(10)?;
    let attempt = pair
        .client
        .tcp_socket(tcp)?
        .connect_timeout(&server.into(), std::time::Duration::from_millis(300));
    assert!(attempt.is_err());
    assert_eq!(agent.metric(r#"limiter_list_packets_total{list="ban"}"#)?, 2);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn all_of_one_owners_bans_go_at_once_with_or_without_an_agent() -> Result<()> {
    let host = Host::new()?.in_mode(Mode::Tc);
    let agent = host.start(RULE)?;
    for owner in ["a", "b", "c"] {
        host.output(&format!("ban 192.0.2.1 2001:db8::/32 --by {owner}"))?;
    }
    assert!(failure(&host.sandbox, "unban --all", 2)?.contains("--by"));
    failure(&host.sandbox, "unban 192.0.2.1 --all --by a", 2)?;
    failure(&host.sandbox, "unban --by a", 2)?;
    host.output("unban --all --by a")?;
    agent.stop(Signal::SIGTERM)?;
    host.output("unban --all --by c --state-dir /var/lib/limiter")?;
    let _agent = host.start(RULE)?;
    assert_eq!(bans(&host, "by")?, ["b", "b"]);
    assert!(host.output("unban --all --by a")?.contains("there was no ban"));
    assert!(failure(&host.sandbox, "ban 192.0.2.1 --for 1M", 2)?.contains("month"));
    Ok(())
}
