//! Attaching, stopping and starting again.

use anyhow::Result;
use limiter_testbed::Family::V4;
use limiter_testbed::xdp::{self, Mode};
use limiter_testbed::{Agent, Pair, Signal, UdpSink, wait_until};

use crate::scene::{BINARY, PORT, Scene, TEN_AN_HOUR, assert_mentions, verdicts};

in_both_modes!(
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
    assert_eq!(attached_mode(&pair)?, Some(mode));

    let sandbox = agent.sandbox().clone();
    let outcome = agent.stop(signal)?;
    if signal != Signal::SIGKILL {
        assert_mentions(&outcome.success()?, &["default: 10 passed, 15 dropped"]);
    }
    // The kernel may release a link a moment after its process has gone.
    wait_until("the program to be detached", || Ok(attached_mode(&pair)?.is_none()))?;
    pair.send_udp(V4, 0, PORT, 25)?;
    assert_eq!(sink.wait_for(35)?, 35, "with no agent, everything arrives");

    let agent = Agent::start_in(&sandbox, &format!("{TEN_AN_HOUR} --mode {mode}"))?;
    pair.send_udp(V4, 0, PORT, 25)?;
    assert_eq!(verdicts(&agent, 25)?, (10, 15));
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn by_default_it_attaches_natively_and_says_so() -> Result<()> {
    let pair = Pair::new()?;
    let agent = Agent::start(BINARY, &pair.server, TEN_AN_HOUR)?;
    assert_eq!(attached_mode(&pair)?, Some(Mode::Native));
    assert_mentions(&agent.log()?, &["server0", "native"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn auto_falls_back_to_generic_where_the_driver_has_no_xdp() -> Result<()> {
    let pair = Pair::new()?;
    let mut sink = UdpSink::bind(&pair.server, PORT)?;
    let args = "--iface lo --mode auto --port 8080 --rate 10/hour";
    let agent = Agent::start(BINARY, &pair.server, args)?;
    assert_eq!(xdp::attached(&pair.server, "lo")?.map(|found| found.mode), Some(Mode::Generic));
    assert_mentions(&agent.log()?, &["generic"]);

    let own_address = pair.link.server(V4, PORT);
    pair.server.send_udp(own_address.ip(), own_address, 25, 32)?;
    assert_eq!(verdicts(&agent, 25)?, (10, 15));
    assert_eq!(sink.wait_for(10)?, 10);
    Ok(())
}

fn attached_mode(pair: &Pair) -> Result<Option<Mode>> {
    Ok(xdp::attached(&pair.server, "server0")?.map(|found| found.mode))
}
