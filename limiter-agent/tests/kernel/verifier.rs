//! The verifier's work, which `cargo xtask vm` thus bounds on the oldest kernel too.

use std::{path::Path, sync::Arc};

use anyhow::Result;
use limiter_agent::datapath::{Datapath, Options, Placement};
use limiter_policy::{Mode, Policy};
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
        "rate = 10\nunit = 'connections'\nchallenge = '5/s'\npenalty = '1s'",
        "rate = 10\nunit = 'connections'\nchallenge = 'always'",
        "max_open = 10\npenalty = '1s'",
        "max_open = 10\nrate = 10\nunit = 'connections'\nchallenge = 'always'",
        "rate = 10\nkey = 'destination'\nprefer = ['regulars', 'friends']\ncluster = true",
        "rate = 10\nproto = 'udp'\naction = 'truncate'",
        "block = true\nsource_port = 123\nlength = '1300-65535'",
        "rate = 10\nper_network = 2\nsource_port = 53\nlength = 100",
        "rate = 10\ncluster = true\non_redis_failure = 'pass'",
        "rate = 10\nunit = 'requests'\nkey = 'header:X-Real-IP'\nfrom = '192.0.2.1'\n\
         action = 'respond'\nmethod = ['GET', 'PUT']\npath = ['/a', '/b', '/c*']",
    ];
    let rules = (1..=63)
        .zip(kinds.iter().cycle())
        .map(|(port, kind)| format!("[[rule]]\nport = {port}\n{kind}\n"));
    let denied: Vec<_> =
        (0..200).flat_map(|n| [format!("10.{n}.0.1"), format!("fd00:{n}::1")]).collect();
    format!(
        "redis = 'redis://192.0.2.1'\ndeny = {denied:?}\n[groups]\nfriends = '203.0.113.0/24'\n{}\
         [[rule]]\nproto = 'icmp'\nrate = 1",
        rules.collect::<String>()
    )
}

/// With an earlier agent's pin of another size, the programs are those that migrate its keys.
fn costs(policy: Policy, options: Options, is_migrating: bool) -> Result<Vec<(String, u32)>> {
    let pin = Some(Path::new("/sys/fs/bpf/limiter"));
    // A leaky bucket makes a TAP device.
    Namespace::new()?.run_with_bpffs(|| {
        if is_migrating {
            let policy = Arc::new(file_policy("[[rule]]\nport = 1\nrate = 1"));
            let mut earlier = Datapath::load(policy, Options::new(MAX_KEYS / 2), pin)?;
            let placement =
                Placement { mode: Mode::Auto, explain: |_, _, error| error.to_string() };
            earlier.rules.start(&mut earlier.attachment, &[], placement)?;
        }
        Datapath::load(Arc::new(policy), options, pin)?.rules.verifier_costs()
    })
}

#[track_caller]
fn assert_cheap(costs: &[(String, u32)]) {
    println!("{costs:?}");
    assert!(costs.iter().any(|(name, _)| name == "limiter_xdp"));
    assert!(costs.iter().all(|&(_, cost)| cost < KERNEL_LIMIT / 2), "{costs:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn every_program_with_every_feature_takes_under_half_of_the_verifiers_limit() -> Result<()> {
    for simulated in [false, true] {
        let options =
            Options { fleet: true, diagnostics: true, simulated, ..Options::new(MAX_KEYS) };
        assert_cheap(&costs(file_policy(&largest_policy()), options, !simulated)?);
    }
    Ok(())
}

/// Without a feature the verifier takes other ways, on which it may know less.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn every_program_loads_with_no_option_and_with_each_alone() -> Result<()> {
    let plain = Options::new(MAX_KEYS);
    let cost = |options, is_migrating| {
        let costs = costs(file_policy("[[rule]]\nport = 1\nrate = 1"), options, is_migrating)?;
        assert_cheap(&costs);
        anyhow::Ok(costs.iter().map(|(_, cost)| cost).sum::<u32>())
    };
    // More code can cost the verifier less, since it prunes other paths. The same cost means the same code.
    let usual = cost(plain, false)?;
    assert_ne!(cost(plain, true)?, usual, "the verifier never saw the code that migrates");
    assert_ne!(cost(Options { diagnostics: true, ..plain }, false)?, usual, "nor that which logs");
    Ok(())
}
