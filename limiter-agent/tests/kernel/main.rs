//! The shipped kernel program under `BPF_PROG_TEST_RUN`, on an injected clock.

mod exactness;
mod framing;
mod packets;
#[path = "../traces/recorded.rs"]
mod recorded;
mod traces;

use std::time::Duration;

use limiter_agent::{
    datapath::{Options, Outcome, Simulator},
    policy::{Config, Flags, Policy},
};

/// The clock's reading when a test starts.
const START: Duration = Duration::from_secs(1000);
const MAX_KEYS: u32 = 1024;

fn policy(flags: &str) -> Policy {
    Config::load(&Flags::from_words(flags.split_whitespace()).unwrap()).unwrap().policy
}

fn limiter(flags: &str) -> Simulator {
    Simulator::new(policy(flags), Options::new(MAX_KEYS)).unwrap()
}

/// How many of `count` copies of `frame` pass, all at `START + offset`.
fn passed(limiter: &Simulator, frame: &[u8], count: usize, offset: Duration) -> usize {
    (0..count).filter(|_| limiter.judge(frame, START + offset).unwrap() == Outcome::Passed).count()
}
