//! A pin that passes from one agent to the next.

use std::path::Path;

use anyhow::Result;
use limiter_testbed::{
    Agent,
    Family::{self, V4},
    Signal::{self, SIGKILL, SIGTERM},
    wait_until,
};

use crate::common::{Host, PIN};
use crate::{
    agents::{Bucket, with_each_release},
    host::MODES,
};

const RULES: &str = "rule = [
    { name = 'bucket', port = 8080, rate = '10/day' },
    { name = 'window', port = 8081, rate = '10/day', algorithm = 'fixed-window' },
    { name = 'all', port = 8082, rate = '10/day', key = 'all' },
    { name = 'penalty', port = 8083, rate = '10/s', burst = 2, penalty = '1h' },
]";
const BUCKET: u16 = 8080;
const WINDOW: u16 = 8081;
const ALL: u16 = 8082;
const PENALTY: u16 = 8083;
const BURST: u64 = 10;

/// Clients in different /64s.
const ABUSER: u8 = 0;
const MODEST: u8 = 2;
/// Over IPv4. It sends only to the first agent and the last, so no packet carries its bucket over.
const QUIET: u8 = 1;
/// Over IPv4. It sends only to the last agent.
const STRANGER: u8 = 3;

const KEYS: u32 = 4096;
const OTHER_KEYS: [u32; 2] = [KEYS / 4, KEYS * 4];

/// The families and ports under which each client has a bucket of its own.
fn own_buckets() -> impl Iterator<Item = (Family, u16)> {
    Family::BOTH.into_iter().flat_map(|family| [(family, BUCKET), (family, WINDOW)])
}

/// Sends `count` from each half-spent bucket, and asserts how many of them arrive.
fn assert_modest_gets(host: &Host, count: u64, expected: u64) -> Result<()> {
    for (family, port) in own_buckets().chain([(V4, ALL)]) {
        let arrived = host.pair.arriving(family, MODEST, port, count)?;
        assert_eq!(arrived, expected, "half-spent, over {family:?} to port {port}");
    }
    Ok(())
}

fn spend(host: &Host, agent: &Agent) -> Result<()> {
    for (family, port) in own_buckets() {
        assert_eq!(host.pair.arriving(family, ABUSER, port, 2 * BURST)?, BURST);
    }
    for family in Family::BOTH {
        let abuser = host.pair.link.client_ip(family, ABUSER);
        wait_until("the penalty", || {
            host.pair.send_udp(family, ABUSER, PENALTY, BURST)?;
            Ok(Bucket::of(agent, "penalty", abuser)?.penalty_seconds_left > 0.0)
        })?;
    }
    assert_eq!(host.pair.arriving(V4, QUIET, BUCKET, BURST / 2)?, BURST / 2);
    assert_modest_gets(host, BURST / 2, BURST / 2)
}

fn assert_abuser_is_refused(host: &Host, agent: &Agent) -> Result<()> {
    for (family, port) in own_buckets() {
        let arrived = host.pair.arriving(family, ABUSER, port, BURST)?;
        assert_eq!(arrived, 0, "drained, over {family:?} to port {port}");
    }
    for family in Family::BOTH {
        let bucket = || Bucket::of(agent, "penalty", host.pair.link.client_ip(family, ABUSER));
        wait_until("only the penalty to be left", || Ok(bucket()?.is_full))?;
        let left = bucket()?.penalty_seconds_left;
        assert!((3000.0..=3600.0).contains(&left), "{left} s of the penalty over {family:?}");
        assert_eq!(host.pair.arriving(family, ABUSER, PENALTY, 1)?, 0, "penalty over {family:?}");
    }
    // Otherwise all this may have been the work of the last agent's program.
    assert_eq!(agent.packets("bucket", "dropped")?, 2 * BURST);
    Ok(())
}

fn assert_detach_leaves_nothing(host: &Host) -> Result<()> {
    let said = host.sandbox.run(&format!("detach --pin {PIN}"))?.success()?;
    assert!(said.contains("detached from server0"), "{said}");
    assert_eq!(host.sandbox.exec("find", &format!("/sys/fs/bpf -path {PIN}*"))?, "");
    assert_eq!(host.pair.arriving(V4, ABUSER, BUCKET, 2 * BURST)?, 2 * BURST);
    Ok(())
}

/// In every mode, runs each binary in turn with its `max_keys`, and ends it with `signal`. The first
/// spends, those in the middle take one token more, and the last must give just what is left.
fn assert_buckets_pass_along(turns: &[(&Path, u32)], signal: Signal) -> Result<()> {
    let [first, middle @ .., last] = turns else { panic!("a handover takes two agents") };
    for mode in MODES {
        let host = Host::with_rules(mode, RULES)?;
        let agent = host.start_pinned(first.0, first.1)?;
        spend(&host, &agent)?;
        agent.stop(signal)?;

        for &(binary, max_keys) in middle {
            let agent = host.start_pinned(binary, max_keys)?;
            assert_abuser_is_refused(&host, &agent)?;
            assert_modest_gets(&host, 1, 1)?;
            agent.stop(signal)?;
        }

        let agent = host.start_pinned(last.0, last.1)?;
        assert_abuser_is_refused(&host, &agent)?;
        assert_modest_gets(&host, BURST, BURST / 2 - middle.len() as u64)?;
        assert_eq!(host.pair.arriving(V4, QUIET, BUCKET, BURST)?, BURST / 2);
        assert_eq!(host.pair.arriving(V4, STRANGER, BUCKET, 2 * BURST)?, BURST);
        assert_eq!(host.pair.arriving(V4, STRANGER, PENALTY, 1)?, 1);
        assert_eq!(host.pair.arriving(V4, STRANGER, ALL, 1)?, 0);
        agent.stop(signal)?;
        assert_detach_leaves_nothing(&host)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_upgrade_keeps_buckets_and_penalties() -> Result<()> {
    with_each_release(|released, current| {
        assert_buckets_pass_along(&[(released, KEYS), (current, KEYS)], SIGTERM)
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_upgrade_to_another_max_keys_keeps_buckets_and_penalties() -> Result<()> {
    with_each_release(|released, current| {
        OTHER_KEYS.into_iter().try_for_each(|other| {
            assert_buckets_pass_along(&[(released, KEYS), (current, other)], SIGTERM)
        })
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_upgrade_between_crashes_keeps_what_each_agent_charged() -> Result<()> {
    with_each_release(|released, current| {
        let turns = [released, current, current].map(|binary| (binary, KEYS));
        assert_buckets_pass_along(&turns, SIGKILL)
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn detach_removes_all_of_a_releases_pin() -> Result<()> {
    // A rule that counts requests pins a second link.
    let rules = "rule = [
        { port = 8080, rate = '10/day' },
        { port = 80, rate = '10/day', unit = 'requests' },
    ]";
    with_each_release(|released, current| {
        for mode in MODES {
            for binaries in [&[released][..], &[released, current]] {
                let host = Host::with_rules(mode, rules)?;
                for binary in binaries {
                    host.start_pinned(binary, KEYS)?.stop(SIGTERM)?.success()?;
                }
                assert_eq!(host.pair.arriving(V4, ABUSER, BUCKET, 2 * BURST)?, BURST);
                assert_detach_leaves_nothing(&host)?;
            }
        }
        Ok(())
    })
}
