//! Attaching, stopping and starting again.

use anyhow::Result;
use limiter_testbed::Family::V4;
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Agent, Signal, wait_until};

use crate::common::{PORT, assert_mentions};
use crate::scene::{Scene, TEN_AN_HOUR, attached, verdicts};

in_every_mode!(
    sigterm_prints_totals_and_detaches,
    sigint_prints_totals_and_detaches,
    sigkill_leaves_nothing_attached,
);

fn sigterm_prints_totals_and_detaches(mode: Mode) -> Result<()> {
    stops_and_restarts(mode, Signal::SIGTERM)
}

fn sigint_prints_totals_and_detaches(mode: Mode) -> Result<()> {
    stops_and_restarts(mode, Signal::SIGINT)
}

fn sigkill_leaves_nothing_attached(mode: Mode) -> Result<()> {
    stops_and_restarts(mode, Signal::SIGKILL)
}

fn stops_and_restarts(mode: Mode, signal: Signal) -> Result<()> {
    let mut scene = Scene::new(mode, "--rate 10/hour")?;
    scene.send(V4, 0, 25)?;
    scene.assert_totals(10, 15)?;
    let Scene { pair, agent, mut sink } = scene;
    assert_eq!(attached(&pair.server, "server0")?, [mode]);

    let sandbox = agent.sandbox().clone();
    let outcome = agent.stop(signal)?;
    if signal != Signal::SIGKILL {
        assert_mentions(&outcome.success()?, &["default: 10 passed, 15 dropped"]);
    }
    // The kernel may release a link a moment after its process has gone.
    wait_until("the program to be detached", || Ok(attached(&pair.server, "server0")?.is_empty()))?;
    pair.send_udp(V4, 0, PORT, 25)?;
    assert_eq!(sink.wait_for(35)?, 35, "with no agent, everything arrives");

    let agent = Agent::start_in(&sandbox, &format!("{TEN_AN_HOUR} --mode {mode}"))?;
    pair.send_udp(V4, 0, PORT, 25)?;
    assert_eq!(verdicts(&agent, 25)?, (10, 15));
    Ok(())
}
