//! `per_network`: what all sources in one /24 or /48 get together.

use std::time::Duration;

use limiter_agent::datapath::Simulator;

use crate::{limiter, packets::udp, passed};

/// How many pass of three packets from each of `sources`.
fn passing(limiter: &Simulator, sources: impl IntoIterator<Item = String>, seconds: u64) -> usize {
    let send = |source: String| {
        passed(limiter, &udp(80, 0).from(&source), 3, Duration::from_secs(seconds))
    };
    sources.into_iter().map(send).sum()
}

fn subnets(network: u32, count: u32) -> impl Iterator<Item = String> {
    (0..count).map(move |subnet| format!("2001:db8:{network:x}:{subnet:x}::1"))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn by_default_an_ipv6_network_gets_what_an_ipv4_network_gets() {
    for flags in ["", "--algorithm fixed-window", "--unit bytes --rate 144/hour --burst 144"] {
        let rate = if flags.contains("--rate") { "" } else { "--rate 3/hour" };
        let limiter = limiter(&format!("--port 80 {rate} {flags}"));
        let passes =
            [(1, 0), (2, 0), (1, 3601)].map(|(it, at)| passing(&limiter, subnets(it, 1000), at));
        assert_eq!(passes, [768; 3], "{flags}");
        assert_eq!(passing(&limiter, (0..256).map(|host| format!("192.0.2.{host}")), 3601), 768);
    }
    assert_eq!(
        passing(&limiter("--port 80 --rate 3/hour --per-network off"), subnets(1, 1000), 0),
        3000
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_refusal_by_either_bucket_costs_the_other_nothing() {
    let limiter = limiter("--port 80 --rate 3/hour --per-network 2");
    let send = |host, count, seconds| {
        passed(
            &limiter,
            &udp(80, 0).from(&format!("192.0.2.{host}")),
            count,
            Duration::from_secs(seconds),
        )
    };
    assert_eq!([send(1, 100, 0), send(2, 100, 0), send(3, 100, 0)], [3, 3, 0]);
    // The network has three tokens again, and the third source still has all of its own.
    assert_eq!(send(3, 100, 1800), 3);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn clients_behind_nat64_count_as_ipv4() {
    let behind =
        |count: u32| (0..count).map(|it| format!("64:ff9b::10.0.{}.{}", it / 256, it % 256));
    assert_eq!(passing(&limiter("--port 80 --rate 3/hour"), behind(1000), 0), 3000);
    let strict = limiter("--port 80 --rate 3/hour --per-network 2");
    assert_eq!(
        [passing(&strict, behind(512), 0), passing(&strict, ["10.0.1.9".into()], 0)],
        [12, 0]
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flood_from_other_networks_frees_no_drained_one_and_is_not_refused() {
    for algorithm in ["token-bucket", "fixed-window"] {
        let limiter = limiter(&format!("--port 80 --rate 3/hour --algorithm {algorithm}"));
        assert_eq!(passing(&limiter, subnets(0, 300), 0), 768);
        assert_eq!(
            passing(&limiter, (1..20_000).flat_map(|network| subnets(network, 1)), 1),
            3 * 19_999
        );
        assert_eq!(passing(&limiter, subnets(0, 1000).skip(300), 2), 0);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_drained_network_spares_no_abuser_its_penalty_and_brings_none_on_a_neighbour() {
    let limiter = limiter("--port 80 --rate 3 --penalty 60s --per-network 1");
    let send = |host, count, seconds| {
        passed(
            &limiter,
            &udp(80, 0).from(&format!("192.0.2.{host}")),
            count,
            Duration::from_secs(seconds),
        )
    };
    assert_eq!([send(1, 10, 0), send(2, 10, 0), send(1, 3, 5), send(2, 3, 5)], [3, 0, 0, 3]);
}
