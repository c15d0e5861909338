//! A table that grows, on a small scale.

use std::{net::Ipv4Addr, time::Duration};

use limiter_agent::datapath::{Options, Simulator};

use crate::{MAX_KEYS, packets::udp, passed, policy};

const MOST_KEYS: u32 = 40 * MAX_KEYS;
const GAP: Duration = Duration::from_millis(1);

fn growing(flags: &str) -> Simulator {
    Simulator::new(policy(flags), Options { most_keys: MOST_KEYS, ..Options::new(MAX_KEYS) })
        .unwrap()
}

/// One packet from each of `sources`, a [`GAP`] apart. Returns how many pass.
fn round(limiter: &Simulator, sources: u32, now: &mut Duration) -> u32 {
    let send = |number| {
        *now += GAP;
        passed(
            limiter,
            &udp(80, 0).from(&Ipv4Addr::from_bits(10 << 24 | number).to_string()),
            1,
            *now,
        ) as u32
    };
    (0..sources).map(send).sum()
}

fn size(limiter: &Simulator) -> u32 {
    limiter.counters.stats().unwrap().keys_max as u32
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_grows_twice_without_forgetting_a_key_and_shrinks_when_nobody_owes() {
    const SOURCES: u32 = 20 * MAX_KEYS;
    let (mut limiter, now) = (growing("--port 80 --rate 1/day"), &mut Duration::from_secs(0));
    assert_eq!([round(&limiter, SOURCES, now), round(&limiter, SOURCES, now)], [SOURCES, 0]);
    assert_eq!(
        (size(&limiter), limiter.counters.stats().unwrap().keys),
        (MOST_KEYS, SOURCES.into())
    );

    // A reload reaches the keys in every part of the table.
    limiter.reload(policy("--port 80 --rate 1/min")).unwrap();
    *now += Duration::from_secs(61);
    assert_eq!(round(&limiter, SOURCES, now), SOURCES);

    for _ in 0..2 {
        *now += Duration::from_secs(3600);
        round(&limiter, 1, now);
    }
    assert_eq!(size(&limiter), MAX_KEYS);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_stays_small_while_its_keys_owe_nothing() {
    let (limiter, now) = (growing("--port 80 --rate 100/s"), &mut Duration::from_secs(0));
    assert_eq!((round(&limiter, 10 * MAX_KEYS, now), size(&limiter)), (10 * MAX_KEYS, MAX_KEYS));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_crowd_that_finds_it_full_of_idle_keys_makes_it_grow() {
    const SOURCES: u32 = 5 * MAX_KEYS;
    let (limiter, now) = (growing("--port 80 --rate 1/hour"), &mut Duration::from_secs(0));
    round(&limiter, MAX_KEYS * 5 / 8, now);
    *now += Duration::from_secs(7200);
    let passes: u32 = (0..3).map(|_| round(&limiter, SOURCES, now)).sum();
    assert!(passes <= SOURCES * 11 / 10, "{passes}");
}
