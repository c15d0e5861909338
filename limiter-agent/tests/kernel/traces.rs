//! What other limiters answered, verdict for verdict.

use std::time::Duration;

use limiter_agent::datapath::{Options, Outcome, Simulator};

use crate::{
    MAX_KEYS, START,
    packets::*,
    policy,
    recorded::{self, Trace},
};

fn check(trace: &Trace, cache: bool) {
    let policy = policy(&format!("--port 80 {}", trace.flags()));
    let limiter = Simulator::new(policy, Options { cache, ..Options::new(MAX_KEYS) }).unwrap();
    // Long enough for the quick reader, and so for the cache.
    let frame = udp(80, 22).from(CLIENT);
    let verdicts = trace.arrivals_ms.iter().map(|&arrival| {
        let outcome = limiter.judge(&frame, START + Duration::from_millis(arrival)).unwrap();
        u8::from(outcome == Outcome::Passed)
    });
    assert_eq!(verdicts.collect::<Vec<_>>(), trace.admitted, "{}, cache: {cache}", trace.id);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn every_trace_matches_with_cache_and_without() {
    let traces = recorded::all();
    assert_eq!(traces.len(), 27);
    for trace in &traces {
        check(trace, true);
        check(trace, false);
    }
}
