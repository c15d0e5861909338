//! Measurements that are not the cost of one packet.

mod challenge;
mod crowd;
mod delay;
mod fleet;
mod http;
mod modes;
mod open;
mod path;
mod polite;
mod regulars;
mod scale;
mod wire;
mod wrk;

use std::path::Path;

use anyhow::Result;

pub struct Trial {
    pub name: &'static str,
    /// Takes each build's path.
    pub run: fn(&[&Path]) -> Result<FiguresOfBuilds>,
}

/// The same figures, in the same order, for each build.
pub type FiguresOfBuilds = Vec<Vec<Figure>>;

pub const TRIALS: &[Trial] = &[
    Trial { name: "leaky bucket", run: |builds| each_build(builds, delay::run) },
    Trial { name: "fleet", run: |builds| each_build(builds, fleet::run) },
    Trial { name: "refusing requests", run: |builds| each_build(builds, http::refusals) },
    Trial { name: "SYN flood", run: |builds| each_build(builds, polite::syn_flood) },
    Trial { name: "answering a forged SYN", run: challenge::forged_syn },
    Trial { name: "forged SYN flood", run: |builds| each_build(builds, challenge::forged_flood) },
    Trial { name: "spliced connection", run: |builds| each_build(builds, challenge::throughput) },
    Trial { name: "distant client", run: |builds| each_build(builds, path::challenged_download) },
    Trial { name: "bulk TCP", run: |builds| each_build(builds, modes::bulk_tcp) },
    Trial { name: "regulars", run: |builds| each_build(builds, regulars::learning) },
    Trial { name: "crowd", run: |builds| each_build(builds, crowd::run) },
    Trial { name: "open connections", run: open::run },
    Trial { name: "scale", run: |builds| each_build(builds, scale::run) },
];

/// Runs a whole trial for one build after the other. The trials that time single packets do better:
/// there the builds take turns in every round.
fn each_build(builds: &[&Path], run: fn(&Path) -> Result<Vec<Figure>>) -> Result<FiguresOfBuilds> {
    builds.iter().map(|binary| run(binary)).collect()
}

pub struct Figure {
    pub what: String,
    pub value: f64,
    pub unit: &'static str,
}

impl Figure {
    pub fn new(what: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { what: what.into(), value, unit }
    }
}
