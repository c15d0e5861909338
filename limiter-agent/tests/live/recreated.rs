//! An interface that is deleted and comes back.

use anyhow::Result;
use limiter_testbed::Family::V4;
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Link, Pair, wait_until};

use crate::common::PORT;
use crate::reload::reload;
use crate::scene::{Scene, attached};

in_every_mode!(
    with_the_same_index_it_is_protected_and_keeps_its_buckets,
    with_another_index_it_is_protected,
    a_reload_while_it_is_gone_applies_when_it_returns,
);

fn with_the_same_index_it_is_protected_and_keeps_its_buckets(mode: Mode) -> Result<()> {
    let mut scene = Scene::new(mode, "--rate 10/hour")?;
    let index = scene.pair.server.ifindex("server0")?;
    scene.send(V4, 0, 6)?;
    scene.assert_totals(6, 0)?;

    delete(&scene, mode)?;
    Link::connect(&scene.pair.client, &scene.pair.server, 0)?;
    assert_eq!(scene.pair.server.ifindex("server0")?, index);
    wait_for_protection(&scene, mode)?;
    scene.agent.wait_for_log("server0 is protected again")?;
    scene.send(V4, 0, 6)?;
    scene.assert_totals(10, 2)
}

fn with_another_index_it_is_protected(mode: Mode) -> Result<()> {
    let mut scene = Scene::new(mode, "--rate 10/hour")?;
    let index = scene.pair.server.ifindex("server0")?;
    delete(&scene, mode)?;
    let Pair { client, server, link } = &mut scene.pair;
    *link = Link::connect(client, server, 1)?;
    server.ip("link set server1 name server0")?;
    assert_ne!(server.ifindex("server0")?, index);
    wait_for_protection(&scene, mode)?;
    scene.send(V4, 0, 25)?;
    scene.assert_totals(10, 15)
}

fn a_reload_while_it_is_gone_applies_when_it_returns(mode: Mode) -> Result<()> {
    let config = |burst: u32| {
        format!(
            "mode = '{mode}'\n[[rule]]\nname = 'default'\nport = {PORT}\n\
             rate = '1/hour'\nburst = {burst}\n"
        )
    };
    let mut scene = Scene::configured(&config(10), &[])?;
    delete(&scene, mode)?;
    reload(&mut scene.agent, &config(3))?;
    assert_eq!(scene.agent.metric("limiter_reload_ok")?, 1);
    assert_eq!(health(&scene, mode)?, (503, 0));

    Link::connect(&scene.pair.client, &scene.pair.server, 0)?;
    wait_for_protection(&scene, mode)?;
    scene.send(V4, 0, 10)?;
    scene.assert_totals(3, 7)?;

    // The new link must follow later reloads too.
    reload(&mut scene.agent, &config(5))?;
    scene.send(V4, 1, 10)?;
    scene.assert_totals(3 + 5, 7 + 5)
}

fn delete(scene: &Scene, mode: Mode) -> Result<()> {
    assert_eq!(health(scene, mode)?, (200, 1));
    scene.pair.server.ip("link delete server0")?;
    assert_eq!(health(scene, mode)?, (503, 0));
    scene.agent.wait_for_log("server0 is not protected")
}

fn wait_for_protection(scene: &Scene, mode: Mode) -> Result<()> {
    wait_until("protection", || Ok(health(scene, mode)? == (200, 1)))?;
    assert_eq!(attached(&scene.pair.server, "server0")?, [mode]);
    Ok(())
}

/// The status of `/healthz`, and `limiter_attached`.
fn health(scene: &Scene, mode: Mode) -> Result<(u16, u64)> {
    let series = format!(r#"limiter_attached{{iface="server0",mode="{mode}"}}"#);
    Ok((scene.agent.health()?, scene.agent.metric(&series)?))
}
