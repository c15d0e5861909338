//! The shipped kernel program under `BPF_PROG_TEST_RUN`, on an injected clock.

#[path = "../common/mod.rs"]
mod common;

mod bodies;
mod cookies;
mod crowds;
mod exactness;
mod exempt_icmp;
mod false_headers;
mod fleet;
mod fragments;
mod framing;
mod fuzz;
mod growth;
mod heads;
mod leaky;
mod lists;
mod main_job;
mod matching;
mod model;
mod nat64;
mod networks;
mod packets;
mod prefer;
mod quic;
mod random;
#[path = "../traces/recorded.rs"]
mod recorded;
mod reject;
mod reload;
mod repeats;
mod requests;
mod rules;
mod traces;
mod truncate;
mod unparsed;
mod verifier;

use std::time::Duration;

use limiter_agent::datapath::{Options, Outcome, Simulator};

use crate::common::policy::{file_policy, policy};

/// The clock's reading when a test starts.
const START: Duration = Duration::from_secs(1000);
const MAX_KEYS: u32 = 1024;

fn limiter(flags: &str) -> Simulator {
    Simulator::new(policy(flags), Options::new(MAX_KEYS)).unwrap()
}

/// How many of `count` copies of `frame` pass, all at `START + offset`. Every other copy is padded, as
/// on a wire, because the quick reader takes no shorter frames.
fn passed(limiter: &Simulator, frame: &[u8], count: usize, offset: Duration) -> usize {
    let padded = [frame, &vec![0; 68usize.saturating_sub(frame.len())]].concat();
    let copies = [frame, &padded].into_iter().cycle().take(count);
    copies.filter(|copy| limiter.judge(copy, START + offset).unwrap() == Outcome::Passed).count()
}

fn configured(contents: &str) -> Simulator {
    Simulator::new(file_policy(contents), Options::new(MAX_KEYS)).unwrap()
}

/// How many of three datagrams to port 80 pass, at the start.
fn passes_from(limiter: &Simulator, source: &str) -> usize {
    passed(limiter, &packets::udp(80, 0).from(source), 3, Duration::ZERO)
}
