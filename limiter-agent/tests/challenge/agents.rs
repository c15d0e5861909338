//! Spliced connections while rules and agents come and go.

use std::io::{ErrorKind, Read, Write};

use anyhow::Result;
use aya::programs::{SchedClassifier, TcAttachType};
use limiter_testbed::{Family, Family::V4, Listener, Pair, Signal, wait_until, xdp::Mode};

use crate::common::{CONFIG, Host, PORT, WITH_PIN};
use crate::scene::{self, ALWAYS, SOME_BYTES, Scene, pair};

in_every_mode!(
    a_connection_outlives_its_rule,
    a_connection_outlives_crashes_and_upgrades_with_a_pin_until_detach,
    a_stop_without_a_pin_resets_both_ends,
);

pub fn egress_programs(pair: &Pair) -> Result<usize> {
    pair.server.run(|| Ok(SchedClassifier::query_tcx("server0", TcAttachType::Egress)?.1.len()))
}

fn a_connection_outlives_its_rule(mode: Mode) -> Result<()> {
    let scene = Scene::new(mode, "rate = '1000/s'")?;
    let sandbox = scene.agent.sandbox();
    let reload = |rule| {
        sandbox.write(CONFIG, scene::config(rule))?;
        sandbox.run("reload")?.success()
    };
    let plain = scene.connect(V4, 0)?;
    assert_eq!(egress_programs(&scene.pair)?, 0);
    reload(ALWAYS)?;
    let spliced = scene.connect(V4, 0)?;
    assert_eq!(scene.counts()?, [1, 1, 2]);
    for rule in ["rate = 5\nchallenge = '1/s'", "rate = 5", "rate = 6"] {
        reload(rule)?;
        [&plain, &spliced].iter().try_for_each(|connection| connection.exchange(SOME_BYTES))?;
    }

    drop(spliced);
    wait_until("a reload to detach the programs", || {
        reload("rate = 6")?;
        Ok(egress_programs(&scene.pair)? == 0)
    })?;
    plain.exchange(SOME_BYTES)
}

fn a_connection_outlives_crashes_and_upgrades_with_a_pin_until_detach(mode: Mode) -> Result<()> {
    let host = Host::on(pair()?)?.in_mode(mode).with_flags(WITH_PIN);
    let (Host { pair, sandbox, .. }, always) = (&host, scene::config(ALWAYS));
    let (listener, agent) = (Listener::bind(&pair.server, PORT)?, host.start_configured(&always)?);
    let connect = |family| {
        listener.connect(
            &pair.client,
            pair.link.client_ip(family, 0),
            pair.link.server(family, PORT),
        )
    };
    let first = connect(V4)?;
    agent.stop(Signal::SIGKILL)?;
    // With no agent at all.
    let connections = [first, connect(Family::V6)?];
    let exchange = || connections.iter().try_for_each(|connection| connection.exchange(SOME_BYTES));
    exchange()?;

    let agent = host.start_configured_with(&always, "--max-keys 1000")?;
    wait_until("the census", || Ok(agent.metric("limiter_splices")? == 2))?;
    exchange()?;
    agent.stop(Signal::SIGTERM)?.success()?;
    host.start_configured(&scene::config("rate = 5"))?.stop(Signal::SIGTERM)?.success()?;
    exchange()?;

    let said = sandbox.run(&format!("detach {WITH_PIN}"))?.success()?;
    assert_eq!(said, "detached from server0; closed 2 spliced connections\n");
    connections.iter().try_for_each(|connection| connection.assert_reset())?;
    assert_eq!(
        (egress_programs(pair)?, &*sandbox.exec("find", "/sys/fs/bpf -path */limiter*")?),
        (0, "")
    );
    Ok(())
}

fn a_stop_without_a_pin_resets_both_ends(mode: Mode) -> Result<()> {
    let scene = Scene::new(mode, ALWAYS)?;
    let [idle, used, banned, lossy] = [(V4, 0), (Family::V6, 0), (V4, 1), (V4, 2)]
        .map(|(family, client)| scene.connect(family, client));
    let mut connections = [idle?, used?, banned?, lossy?];
    connections[1].exchange(SOME_BYTES)?;
    scene.agent.sandbox().run(&format!("ban {}", scene.pair.link.client_ip(V4, 1)))?.success()?;
    // The last one's client is missing some of what the server has sent.
    scene.pair.lose("input", "tcp flags & psh == psh")?;
    connections[3].server.write_all(b"never arrives")?;

    let outcome = scene.agent.stop(Signal::SIGTERM)?;
    assert!(outcome.stderr.contains("closed 4 spliced connections"), "{}", outcome.stderr);
    connections.iter().try_for_each(|connection| connection.assert_reset())?;
    assert_eq!(egress_programs(&scene.pair)?, 0);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_stop_also_resets_a_client_whose_handshake_is_being_held() -> Result<()> {
    let rule = "rate = '1/hour'\nburst = 2\nalgorithm = 'leaky-bucket'\nchallenge = 'always'";
    let scene = Scene::new(Mode::Generic, rule)?;
    let _first = scene.connect(V4, 0)?;
    let mut held = scene.pair.client.connect(scene.pair.link.client_ip(V4, 0), scene.server(V4))?;
    wait_until("the delay", || Ok(scene.agent.packets("web", "delayed")? == 1))?;
    scene.agent.stop(Signal::SIGTERM)?.success()?;
    assert_eq!(held.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    Ok(())
}
