//! What is decided once, for every generation.

use limiter_policy::MaxKeys;

use crate::host::memory;

/// A table that grows may take this part of the memory of the host, or of the agent's cgroup.
const SHARE_OF_MEMORY: u64 = 32;
/// A key's entry in an extension takes 128 bytes, and its share of the hash buckets 16 to 32.
const BYTES_A_KEY: u64 = 160;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The size of the table at the start, and the size to which it may grow.
    pub max_keys: u32,
    pub most_keys: u32,
    /// The refusal cache changes no verdict, which tests check by turning it off.
    pub cache: bool,
    /// Without it, each SYN is judged as if its handshake had completed.
    pub challenges: bool,
    /// Whether the programs log samples of what they refuse.
    pub diagnostics: bool,
    pub simulated: bool,
    /// Whether rules may share their buckets with a fleet.
    pub fleet: bool,
}

impl Options {
    pub fn sized(size: MaxKeys) -> Self {
        let fixed = Self::new(size.at_start());
        if size != MaxKeys::Auto {
            return fixed;
        }
        let affordable = memory::limit() / SHARE_OF_MEMORY / BYTES_A_KEY;
        Self {
            most_keys: affordable.clamp(fixed.max_keys.into(), MaxKeys::MOST.into()) as u32,
            ..fixed
        }
    }

    /// With a table of a fixed size.
    pub fn new(max_keys: u32) -> Self {
        let diagnostics = log::log_enabled!(target: "limiter_ebpf", log::Level::Debug);
        Self {
            max_keys,
            most_keys: max_keys,
            cache: true,
            challenges: true,
            diagnostics,
            simulated: false,
            fleet: false,
        }
    }
}
