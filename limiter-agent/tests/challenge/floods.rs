//! Forged SYNs.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    ops::Range,
    thread,
};

use anyhow::Result;
use limiter_testbed::{Family, Family::V4, PacketSender, frames, wait_until, xdp::Mode};

use crate::scene::{SOME_BYTES, Scene};

in_every_mode!(no_forged_syn_gets_in_and_every_real_client_does, forging_a_client_costs_it_nothing);

fn address(family: Family, network: u8, number: u32) -> IpAddr {
    match family {
        V4 => Ipv4Addr::from_bits(u32::from(network) << 24 | number).into(),
        Family::V6 => Ipv6Addr::from_bits(
            (0xfd00_u128 | u128::from(network)) << 112 | u128::from(number) << 64 | 1,
        )
        .into(),
    }
}

/// Sends a SYN from each of `sources`, and waits until the agent has seen them.
fn forge(scene: &Scene, family: Family, sources: impl Iterator<Item = SocketAddr>) -> Result<()> {
    let syns: Vec<_> =
        sources.map(|source| frames::tcp_syn(source, scene.server(family))).collect();
    let seen = || scene.agent.metric("limiter_seen_packets_total");
    let before = seen()?;
    PacketSender::open(&scene.pair.client, "client0")?.send(&syns)?;
    wait_until("the SYNs to be seen", || Ok(seen()? >= before + syns.len() as u64))
}

fn flood(scene: &Scene, family: Family, numbers: Range<u32>) -> Result<()> {
    forge(scene, family, numbers.map(|number| SocketAddr::new(address(family, 11, number), 4000)))
}

fn no_forged_syn_gets_in_and_every_real_client_does(mode: Mode) -> Result<()> {
    const FORGED: u32 = 30_000;
    let scene =
        Scene::new(mode, "rate = '1/hour'\nnew_key_rate = '200/hour'\nchallenge = 'always'")?;
    let (client, server) = (&scene.pair.client, &scene.pair.server);
    server.nft(
        "add table inet host
         add chain inet host before { type filter hook prerouting priority 0; }
         add rule inet host before iif server0 meta l4proto tcp ct state new counter",
    )?;
    for (family, network) in [(V4, "12.0.0.0/8"), (Family::V6, "fd0c::/16")] {
        server.ip(&format!("route add {network} via {}", scene.pair.link.client_ip(family, 0)))?;
        let add = |number| format!("address add {} dev lo", address(family, 12, number));
        client.ip(&(1..=100).map(add).collect::<Vec<_>>().join("\n"))?;
        thread::scope(|scope| {
            // In lots that fit the device's ring, so that no real packet is lost before the agent.
            let flooding = scope.spawn(|| {
                (0..FORGED)
                    .step_by(200)
                    .try_for_each(|first| flood(&scene, family, first..first + 200))
            });
            for number in 1..=100 {
                scene
                    .listener
                    .connect(client, address(family, 12, number), scene.server(family))?
                    .exchange(100)?;
            }
            flooding.join().expect("the flood panicked")
        })?;
    }
    assert_eq!(client.counter("TcpExtTCPSynRetrans")?, 0);
    assert_eq!(scene.counts()?, [2 * u64::from(FORGED) + 200, 200, 200]);
    assert_eq!(scene.agent.metric("limiter_keys")?, 200);
    let ruleset = server.nft("list ruleset")?;
    assert!(ruleset.contains("counter packets 200 "), "{ruleset}");
    Ok(())
}

fn forging_a_client_costs_it_nothing(mode: Mode) -> Result<()> {
    let scene = Scene::new(mode, "rate = '2/hour'\npenalty = '1h'\nchallenge = 'always'")?;
    for family in Family::BOTH {
        let victim = scene.pair.link.client_ip(family, 0);
        let forge = || forge(&scene, family, (1..=100).map(|port| SocketAddr::new(victim, port)));
        for _ in 0..2 {
            forge()?;
            scene.connect(family, 0)?.exchange(SOME_BYTES)?;
        }
        // Not even with an empty bucket.
        forge()?;
        let report = scene.agent.report(&format!("explain {victim}"))?;
        assert_eq!(report["buckets"][0]["penalty_seconds_left"], 0.0, "{report}");
    }
    assert_eq!(scene.agent.packets("web", "dropped")?, 0);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn with_a_rate_only_the_excess_is_challenged_and_a_source_is_proven_once() -> Result<()> {
    let scene = Scene::new(Mode::Generic, "rate = '100/hour'\nchallenge = '10/hour'")?;
    let (before, client) = (scene.connect(V4, 0)?, scene.pair.link.client_ip(V4, 0));
    let proven_for = || {
        anyhow::Ok(scene.agent.report(&format!("explain {client}"))?["challenges"][0]["proven_seconds_left"].as_f64())
    };
    flood(&scene, V4, 0..1000)?;
    assert_eq!((scene.counts()?, proven_for()?), ([991, 0, 10], Some(0.0)));

    let (challenged, proven) = (scene.connect(V4, 0)?, scene.connect(V4, 0)?);
    assert_eq!(scene.counts()?, [992, 1, 12]);
    assert!(proven_for()?.is_some_and(|seconds| (500.0..=600.0).contains(&seconds)));
    [before, challenged, proven].iter().try_for_each(|connection| connection.exchange(SOME_BYTES))
}
