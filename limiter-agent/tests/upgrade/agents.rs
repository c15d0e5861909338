//! The binaries under test, and what any of them says of a bucket.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use limiter_testbed::{Agent, Release};

use crate::common::BINARY;

/// Runs `test` with each release's binary and the current one, in that order.
pub fn with_each_release(test: impl Fn(&Path, &Path) -> Result<()>) -> Result<()> {
    with_each_release_since(Release::ALL[0], test)
}

/// The same, for a feature that releases before `first` lack.
pub fn with_each_release_since(
    first: Release,
    test: impl Fn(&Path, &Path) -> Result<()>,
) -> Result<()> {
    let mut releases = Release::ALL.iter().skip_while(|&&release| release != first);
    releases.try_for_each(|&release| test(&binary_of(release)?, Path::new(BINARY)))
}

/// For a mixed fleet, in which either version may act first: runs `test` with each release's binary
/// and the current one, in both orders.
pub fn in_both_roles(test: impl Fn(&Path, &Path) -> Result<()>) -> Result<()> {
    with_each_release(|released, current| {
        test(released, current)?;
        test(current, released)
    })
}

fn binary_of(release: Release) -> Result<PathBuf> {
    let target = Path::new(BINARY).ancestors().nth(2);
    let binary = release.binary(target.context("the agent is not in a target folder")?);
    ensure!(
        binary.exists(),
        "{} is missing: run `cargo xtask test`, which builds it. {}",
        binary.display(),
        release.how_to_fetch()
    );
    Ok(binary)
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
