//! A client's own retry.

use anyhow::Result;
use limiter_testbed::{Family::V4, wait_until, xdp::Mode};

use crate::scene::{SOME_BYTES, Scene};

in_every_mode!(a_lost_syn_ack_earns_no_penalty);

fn a_lost_syn_ack_earns_no_penalty(mode: Mode) -> Result<()> {
    let scene = Scene::new(mode, "rate = '1/min'\npenalty = '1h'")?;
    let (client, from) = (&scene.pair.client, scene.pair.link.client_ip(V4, 0));
    let penalty = || {
        anyhow::Ok(
            scene.agent.report(&format!("explain {from}"))?["buckets"][0]["penalty_seconds_left"]
                .as_f64(),
        )
    };
    // Until the client has tried again, so that the server's own retry does not come first.
    client.nft(
        "add table inet loss
         add chain inet loss input { type filter hook input priority 0; policy drop; }",
    )?;
    let socket = client.tcp_socket(from)?;
    socket.set_nonblocking(true)?;
    socket.connect(&scene.server(V4).into()).unwrap_err();
    socket.set_nonblocking(false)?;
    wait_until("the retry", || Ok(scene.agent.packets("web", "dropped")? > 0))?;
    client.nft("flush ruleset")?;
    scene.listener.accept(socket.into())?.exchange(SOME_BYTES)?;
    assert_eq!(penalty()?, Some(0.0));

    let second = client.tcp_socket(from)?;
    second.set_nonblocking(true)?;
    second.connect(&scene.server(V4).into()).unwrap_err();
    wait_until("a second connection to earn it", || Ok(penalty()? > Some(3000.0)))
}
