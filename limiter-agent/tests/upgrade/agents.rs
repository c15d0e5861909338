//! The binaries under test, and what any of them says of a bucket.

use std::{net::IpAddr, path::Path};

use anyhow::{Context, Result, ensure};
use limiter_testbed::{Agent, Release};

const CURRENT: &str = env!("CARGO_BIN_EXE_limiter-agent");

/// Runs `test` with each release's binary and the current one, in that order.
pub fn with_each_release(test: impl Fn(&Path, &Path) -> Result<()>) -> Result<()> {
    let current = Path::new(CURRENT);
    let target = current.ancestors().nth(2).context("the agent is not in a target folder")?;
    for release in Release::ALL {
        let released = release.binary(target);
        ensure!(
            released.exists(),
            "{} is missing: run `cargo xtask test`, which builds it. {}",
            released.display(),
            release.how_to_fetch()
        );
        test(&released, current)?;
    }
    Ok(())
}

/// Runs `test` as an upgrade, and then as a rollback.
pub fn in_both_directions(test: impl Fn(&Path, &Path) -> Result<()>) -> Result<()> {
    with_each_release(|released, current| {
        println!("upgrading from {}", released.display());
        test(released, current)?;
        println!("rolling back to {}", released.display());
        test(current, released)
    })
}

pub struct Bucket {
    /// Whole ones.
    pub tokens: u64,
    pub is_full: bool,
    pub penalty_seconds_left: f64,
}

impl Bucket {
    pub fn of(agent: &Agent, rule: &str, address: IpAddr) -> Result<Self> {
        let report = agent.report(&format!("explain {address}"))?;
        let mut buckets = report["buckets"].as_array().into_iter().flatten();
        let bucket = buckets.find(|bucket| bucket["rule"] == rule);
        let number = |field: &str| {
            let number = bucket.and_then(|bucket| bucket[field].as_f64());
            number.with_context(|| format!("no {field} for rule {rule} in {report}"))
        };
        Ok(Self {
            tokens: number("tokens")? as u64,
            is_full: number("seconds_to_full")? == 0.0,
            penalty_seconds_left: number("penalty_seconds_left")?,
        })
    }
}
