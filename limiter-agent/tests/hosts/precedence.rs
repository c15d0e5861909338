//! Another program goes ahead of ours on a TC hook.

use limiter_testbed::{
    Listener,
    xdp::{self, Mode},
};

use crate::*;

const CHALLENGE: &str =
    "[[rule]]\nport = 80\nunit = 'connections'\nrate = 1000\nchallenge = 'always'";

in_modes!([generic Generic, tc Tc] the_limiter_goes_first_again_in_both_directions);

fn the_limiter_goes_first_again_in_both_directions(mode: Mode) -> Result<()> {
    let host = Host::new()?.in_mode(mode);
    let Pair { client, server, link } = &host.pair;
    let (agent, listener) =
        (host.start_configured(&format!("{RULE}{CHALLENGE}"))?, Listener::bind(server, 80)?);
    let connect = || listener.connect(client, link.client_ip(V4, 1), link.server(V4, 80));
    let earlier = connect()?;

    let _rival = xdp::overtake_at_tcx(server, "server0")?;
    agent.wait_for_log("the limiter has gone first again")?;
    assert_eq!(passing(&host.pair, 0)?, 10);
    earlier.exchange(100_000)?;
    connect()?.exchange(100_000)?;
    assert_eq!(agent.health()?, 200);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_program_that_keeps_going_first_is_named_until_it_stops() -> Result<()> {
    let host = Host::new()?.in_mode(Mode::Tc);
    let (agent, mut rivals) = (host.start_configured(RULE)?, Vec::new());
    wait_until("/healthz to fail", || {
        rivals = xdp::overtake_at_tcx(&host.pair.server, "server0")?;
        std::thread::sleep(std::time::Duration::from_millis(300));
        Ok(agent.health()? == 503)
    })?;
    let status = host.sandbox.run("status")?;
    assert_eq!(status.status.code(), Some(1));
    for said in [status.stdout, status.stderr, agent.get("/healthz")?.1] {
        assert_mentions(&said, &["server0", "BPF program ", "runs before the limiter"]);
    }
    wait_for_health(&agent, 200)?;
    assert_eq!(passing(&host.pair, 0)?, 10);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn two_agents_on_one_interface_do_not_fight() -> Result<()> {
    let first = Host::new()?.in_mode(Mode::Tc);
    let second = Host::on(first.pair.clone())?.in_mode(Mode::Tc);
    let agents = [
        first.start_configured(RULE)?,
        second.start("--port 81 --rate 3/day --metrics 127.0.0.1:1")?,
    ];
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!([passing(&first.pair, 0)?, first.pair.arriving(V4, 0, 81, 9)?], [10, 3]);
    for agent in agents {
        assert_eq!(agent.health()?, 200, "{}", agent.log()?);
    }
    Ok(())
}
