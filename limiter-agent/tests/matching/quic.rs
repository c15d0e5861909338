//! HTTP/3 from ngtcp2's client to Caddy.

use anyhow::Result;
use limiter_testbed::{
    Caddy, Family, Fleet, PacketSender, Process, Redis, frames, wait_until, xdp::Mode,
};
use serde_json::json;

use crate::common::{BINARY, Host, assert_mentions};

in_every_mode!(a_handshake_counts_once_and_an_open_connection_is_never_touched);

/// It makes `requests` requests on one connection, after waiting `delay`.
fn client(host: &Host, family: Family, requests: usize, delay: &str) -> Result<Process> {
    let mut command = host.pair.client.command("gtlsclient");
    command.args([
        "--no-quic-dump",
        "--no-http-dump",
        "--exit-on-all-streams-close",
        "--handshake-timeout=2s",
    ]);
    command.args([format!("--nstreams={requests}"), format!("--delay-stream={delay}")]);
    command.args([&host.pair.link.server_ip(family).to_string(), "443", "https://localhost/"]);
    Process::spawn(command)
}

fn answers(mut client: Process) -> Result<usize> {
    Ok(client.wait()?.stderr.matches("[:status: 200]").count())
}

fn a_handshake_counts_once_and_an_open_connection_is_never_touched(mode: Mode) -> Result<()> {
    let family = if mode == Mode::Generic { Family::V6 } else { Family::V4 };
    let host = Host::new()?.in_mode(mode);
    let _caddy = Caddy::start(&host.pair.server, "respond ok")?;
    let agent = host.start(
        "--port 443 --unit connections --rate 3/hour --penalty 1h --action reject --ipv4-prefix 16",
    )?;
    let patient = client(&host, family, 50, "4s")?;
    wait_until("its handshake", || Ok(agent.packets("default", "passed")? == 1))?;
    for _ in 0..2 {
        assert_eq!(answers(client(&host, family, 1, "0s")?)?, 1);
    }
    assert_eq!(answers(client(&host, family, 1, "0s")?)?, 0);
    assert_eq!(answers(patient)?, 50);
    assert_eq!(
        [agent.packets("default", "passed")?, agent.packets("default", "rejected")?],
        [3, 0]
    );

    let refused = &host.report("top")?["keys"][0];
    assert_eq!(refused["quic"], json!(true), "{refused}");
    let address = refused["key"].as_str().unwrap();
    assert_mentions(
        &host.output(&format!("explain {address}"))?,
        &["refused over QUIC", "3 of 3 tokens"],
    );
    assert_mentions(&host.output("list")?, &["over QUIC"]);
    let url = format!("https://{}/", host.pair.link.server(family, 443));
    assert_eq!(
        host.pair.client.exec("curl", &format!("-q --noproxy * -gsk --max-time 20 {url}"))?,
        "ok"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_fleet_shares_the_buckets_for_quic_apart_from_those_for_tcp() -> Result<()> {
    for key in ["source", "all"] {
        let fleet = Fleet::new(BINARY, 2)?;
        let _redis = Redis::start(&fleet.hub, "")?;
        let rule = format!("--port 443 --unit connections --rate 5/hour --key {key} --cluster");
        let agents = fleet.start_all(&format!("{rule} --redis redis://{}", Fleet::HUB))?;
        let initial = [&[0xc0, 0, 0, 0, 1][..], &[0; 1200]].concat();
        for (node, is_quic, expected) in [(0, true, 5), (1, true, 0), (1, false, 5), (0, false, 5)]
        {
            let (from, to) = (|port| ([10, 9, 9, 9], port).into(), ([10, 0, 0, 1], 443).into());
            let frame = |port| {
                if is_quic {
                    frames::udp(from(port), to, &initial)
                } else {
                    frames::tcp_syn(from(port), to)
                }
            };
            let judged = agents[node].judged()?;
            PacketSender::open(&fleet.hub, &fleet.nodes[node].link.client_iface)?
                .send(&Vec::from_iter((1000..1010).map(frame)))?;
            wait_until("the verdicts", || Ok(agents[node].judged()? == judged + 10))?;
            Fleet::wait_until_synced(&[&agents[0], &agents[1]])?;
            assert_eq!(agents[node].packets("default", "passed")?, expected, "{key}, node {node}");
        }
        assert!(!agents[0].log()?.contains("disagree"));
    }
    Ok(())
}
