//! The limiters that are measured.
//!
//! The rivals are set up as favourably as they allow: tables have room for every source, nothing
//! expires or is swept during a run, lists are hash tables, and no connection is tracked. Their
//! baselines have the same counters, so counting is not held against them.

mod hashlimit;
mod limiter;
mod nftables;
mod sets;

use std::fs;

use anyhow::Result;
use limiter_testbed::Namespace;

pub use self::hashlimit::Hashlimit;
pub use self::limiter::Limiter;
pub use self::nftables::Nftables;
use super::rig::Rig;

/// A limiter, and a baseline that gives every packet the same fate at the same hook for nothing.
pub trait Subject {
    fn name(&self) -> &'static str;
    fn rig(&self) -> &Rig;
    fn baseline(&self) -> &Rig;
    fn tally(&self) -> Result<Tally>;
}

/// A limiter's own account of the packets that it has met.
#[derive(Clone, Copy, Debug)]
pub struct Tally {
    pub refused: u64,
    pub let_through: u64,
}

/// A rival's table is no smaller than the agent's default one.
fn table_size(sources: u64) -> u64 {
    sources.next_power_of_two().max(262_144)
}

/// Loads `table` from a file. As input, a failure would quote all of it.
pub fn load_nft_table(namespace: &Namespace, table: &str) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, table)?;
    namespace.exec("nft", &format!("--file {}", file.path().display())).map(drop)
}

/// The sum of the numbers that follow `label` in the listed rules that have `verdict`.
fn counted(rules: &str, verdict: &str, label: &str) -> Result<u64> {
    let matching = rules.lines().filter(|rule| rule.contains(verdict));
    let numbers = matching.filter_map(|rule| rule.split_once(label)?.1.split(' ').next());
    numbers.map(|number| Ok(number.parse::<u64>()?)).sum()
}
