//! Which mode the agent takes by itself, and what it says about it.

use anyhow::Result;
use limiter_testbed::Family::V4;
use limiter_testbed::xdp::{self, Mode, Program};
use limiter_testbed::{Agent, Pair, Signal, UdpSink, wait_until};

use crate::common::{BINARY, PORT, assert_mentions};
use crate::interfaces::tun;
use crate::scene::{Scene, TEN_AN_HOUR, attached};

in_modes!([native Native, generic Generic] beside_another_xdp_program_auto_takes_tc);

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn on_veth_auto_takes_tc_and_says_so() -> Result<()> {
    let pair = Pair::new()?;
    let agent = Agent::start(BINARY, &pair.server, TEN_AN_HOUR)?;
    assert_eq!(attached(&pair.server, "server0")?, [Mode::Tc]);
    assert_mentions(&agent.log()?, &["server0: using tc mode, because", "veth"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn on_tun_auto_takes_tc_and_says_why() -> Result<()> {
    let pair = Pair::new()?;
    let _device = tun(&pair.server)?;
    let agent = Agent::start(BINARY, &pair.server, "--iface tun0 --port 8080 --rate 10")?;
    assert_eq!(attached(&pair.server, "tun0")?, [Mode::Tc]);
    assert_mentions(&agent.log()?, &["tun0: using tc mode, because", "driver"]);
    assert!(!agent.log()?.contains("use --mode"), "{}", agent.log()?);
    Ok(())
}

fn beside_another_xdp_program_auto_takes_tc(their_mode: Mode) -> Result<()> {
    let pair = Pair::new()?;
    let server = pair.server.clone();
    let _attachment = Program::pass_all()?.attach(&server, "server0", their_mode)?;
    let theirs = xdp::attached(&server, "server0")?;

    let agent = Agent::start(BINARY, &server, TEN_AN_HOUR)?;
    assert_mentions(&agent.log()?, &["server0: using tc mode, because"]);
    assert_eq!(attached(&server, "server0")?, [their_mode, Mode::Tc]);
    let mut scene = Scene { sink: UdpSink::bind(&server, PORT)?, pair, agent };
    scene.send(V4, 0, 25)?;
    scene.assert_totals(10, 15)?;

    let Scene { pair, agent, mut sink } = scene;
    agent.stop(Signal::SIGKILL)?;
    wait_until("ours to be detached", || Ok(attached(&server, "server0")? == [their_mode]))?;
    assert_eq!(xdp::attached(&server, "server0")?, theirs);
    assert_eq!(server.exec("tc", "qdisc show dev server0 ingress")?.matches("clsact").count(), 0);
    pair.send_udp(V4, 0, PORT, 25)?;
    assert_eq!(sink.wait_for(35)?, 35, "with no agent, everything arrives");
    Ok(())
}
