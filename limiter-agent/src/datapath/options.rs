//! What is decided once, for every generation.

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub max_keys: u32,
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
    pub fn new(max_keys: u32) -> Self {
        let diagnostics = log::log_enabled!(target: "limiter_ebpf", log::Level::Debug);
        Self {
            max_keys,
            cache: true,
            challenges: true,
            diagnostics,
            simulated: false,
            fleet: false,
        }
    }
}
