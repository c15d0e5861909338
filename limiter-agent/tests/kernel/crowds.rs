//! Floods from more sources than the table holds.

use std::{net::Ipv4Addr, time::Duration};

use limiter_agent::datapath::Simulator;

use crate::{MAX_KEYS, limiter, packets::*, passed};

const STRANGERS: u32 = 10 * MAX_KEYS;
const GAP: Duration = Duration::from_micros(100);

/// Whether one packet passes, at this step of the flood.
fn passes(limiter: &Simulator, source: &str, step: u32) -> usize {
    passed(limiter, &udp(80, 0).from(source), 1, GAP * step)
}

fn stranger(step: u32) -> String {
    Ipv4Addr::from_bits(10 << 24 | step).to_string()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn abusers_stay_limited_and_nobody_else_is_refused() {
    let limiter = limiter("--port 80 --rate 1/hour --burst 20");
    let (mut strangers, mut early, mut late, mut polite) = (0, 0, 0, 0);
    for step in 0..STRANGERS {
        strangers += passes(&limiter, &stranger(step), step);
        if step % 20 == 0 {
            early += passes(&limiter, "192.0.2.1", step);
            late += if step > STRANGERS / 2 { passes(&limiter, "192.0.2.2", step) } else { 0 };
        }
        if step % (STRANGERS / 20) == 0 {
            polite += passes(&limiter, "192.0.2.3", step);
        }
    }
    assert_eq!((strangers, early, late, polite), (STRANGERS as usize, 20, 20, 20));
    assert_eq!(limiter.counters.stats().unwrap().keys, u64::from(MAX_KEYS));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn new_key_rate_caps_strangers_and_spares_known_clients() {
    let limiter = limiter("--port 80 --rate 1000 --new-key-rate 1000/s");
    let (mut strangers, mut known) = (0, 0);
    for step in 0..STRANGERS {
        known += if step % 64 == 0 { passes(&limiter, CLIENT, step) } else { 0 };
        strangers += passes(&limiter, &stranger(step), step);
    }
    let allowed = 1000 + (GAP * (STRANGERS - 1)).as_millis() as usize;
    assert_eq!((strangers + 1, known), (allowed, STRANGERS as usize / 64));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_table_keeps_all_of_max_keys() {
    let limiter = limiter("--port 80 --rate 1/hour");
    let round = || (0..MAX_KEYS).map(|step| passes(&limiter, &stranger(step), 0)).sum::<usize>();
    assert_eq!([round(), round(), round()], [MAX_KEYS as usize, 0, 0]);
}
