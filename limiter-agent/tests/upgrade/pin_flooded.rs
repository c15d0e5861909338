//! A pin that changes hands while packets arrive.

use std::{path::Path, time::Instant};

use anyhow::Result;
use limiter_testbed::{Family::V4, Signal, UdpSink, wait_until, xdp::Mode};

use crate::common::{Host, PORT};
use crate::{agents::with_each_release, host::MODES};

fn one_rule(limit: &str) -> String {
    format!("rule = [{{ name = 'flooded', port = {PORT}, {limit} }}]")
}

/// Each mode, with the release's `max_keys` of 1,000, and with another that needs a new table.
fn modes_and_sizes() -> impl Iterator<Item = (Mode, u32)> {
    MODES.into_iter().flat_map(|mode| [(mode, 1000), (mode, 4000)])
}

/// Starts an agent, and stops it once its own program has refused some of the flood.
fn serve_until_refusing(host: &Host, binary: &Path, max_keys: u32) -> Result<()> {
    let agent = host.start_pinned(binary, max_keys)?;
    wait_until("a refusal", || Ok(agent.packets("flooded", "dropped")? > 0))?;
    agent.stop(Signal::SIGTERM)?.success().map(drop)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_drained_source_gets_nothing_during_an_upgrade() -> Result<()> {
    with_each_release(|released, current| {
        for (mode, max_keys) in modes_and_sizes() {
            let host = Host::with_rules(mode, &one_rule("rate = '10/day'"))?;
            let mut sink = UdpSink::bind(&host.pair.server, PORT)?;
            host.start_pinned(released, 1000)?.stop(Signal::SIGTERM)?;
            let (sent, ()) = host.pair.under_flood(PORT, || {
                wait_until("the bucket to be drained", || Ok(sink.count()? >= 10))?;
                serve_until_refusing(&host, current, max_keys)
            })?;
            assert_eq!(sink.count()?, 10, "of {sent}");
        }
        Ok(())
    })
}

/// A handover that copied buckets while the old program still charged them would give tokens twice.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn tokens_that_are_spent_during_a_handover_stay_spent() -> Result<()> {
    // A few seconds of the flood, which outlasts a handover and still fits in the sink.
    const BURST: u64 = 40_000;
    let rule = one_rule(&format!("rate = '1/min', burst = {BURST}"));
    with_each_release(|from, to| {
        for (mode, max_keys) in modes_and_sizes() {
            let host = Host::with_rules(mode, &rule)?;
            let mut sink = UdpSink::bind(&host.pair.server, PORT)?;
            host.start_pinned(from, 1000)?.stop(Signal::SIGTERM)?;
            let started = Instant::now();
            let (_, agent) = host.pair.under_flood(PORT, || host.start_pinned(to, max_keys))?;
            wait_until("the bucket to be drained", || {
                host.pair.send_udp(V4, 0, PORT, BURST / 10)?;
                Ok(agent.packets("flooded", "dropped")? > 0)
            })?;
            let (arrived, most) = (sink.wait_for(BURST)?, BURST + started.elapsed().as_secs() / 60);
            assert!(arrived <= most, "{arrived} arrived; at most {most}");
        }
        Ok(())
    })
}
