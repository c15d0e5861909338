//! The verifier's work, which `cargo xtask vm` thus bounds on the oldest kernel too.

use std::sync::Arc;

use limiter_agent::datapath::{Datapath, Options};
use limiter_testbed::Namespace;

use crate::{MAX_KEYS, file_policy};

const KERNEL_LIMIT: u32 = 1_000_000;

/// The verifier skips the code of what is not used, so this uses everything.
fn largest_policy() -> String {
    let kinds = [
        "rate = '1MB/s'\nalgorithm = 'leaky-bucket'\npenalty = '1s'",
        "rate = 10\nalgorithm = 'fixed-window'\naction = 'reject'\nnew_key_rate = 5",
        "rate = 10\nkey = 'group'\nto = ['192.0.2.0/24', '2001:db8::/32']",
        "rate = 10\nkey = 'all'\nunit = 'connections'\ndry_run = true",
        "rate = 10\ncluster = true\non_redis_failure = 'pass'",
        "rate = 10\nunit = 'requests'\nkey = 'header:X-Real-IP'\nfrom = '192.0.2.1'\n\
         action = 'respond'\nmethod = ['GET', 'PUT']\npath = ['/a', '/b', '/c*']",
    ];
    let rules = (1..=64)
        .zip(kinds.iter().cycle())
        .map(|(port, kind)| format!("[[rule]]\nport = {port}\n{kind}\n"));
    let denied: Vec<_> =
        (0..200).flat_map(|n| [format!("10.{n}.0.1"), format!("fd00:{n}::1")]).collect();
    format!(
        "redis = 'redis://192.0.2.1'\ndeny = {denied:?}\n[groups]\nfriends = '203.0.113.0/24'\n{}",
        rules.collect::<String>()
    )
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn every_program_takes_under_half_of_the_verifiers_limit() -> anyhow::Result<()> {
    // A leaky bucket makes a TAP device.
    let costs = Namespace::new()?.run(|| {
        let policy = Arc::new(file_policy(&largest_policy()));
        let options = Options { fleet: true, diagnostics: true, ..Options::new(MAX_KEYS) };
        Datapath::load(policy, options, None)?.0.verifier_costs()
    })?;
    println!("{costs:?}");
    assert!(costs.iter().any(|(name, _)| name == "limiter_xdp"));
    assert!(costs.iter().all(|&(_, cost)| cost < KERNEL_LIMIT / 2), "{costs:?}");
    Ok(())
}
