//! One limit across the nodes, while all is well.

use std::{fs, thread::sleep, time::Instant};

use anyhow::Result;
use limiter_testbed::{Fleet, Redis, Signal, wait_until};

use crate::common::CONFIG;
use crate::scene::{self, NODES, REDIS, Scene, TEN, milliseconds};

const ALL: &[usize] = &[0, 1, 2];

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn ten_in_five_minutes_is_exactly_ten_across_the_fleet() -> Result<()> {
    for rule in ["", "--algorithm fixed-window", "--key all"] {
        let mut scene = Scene::new(&format!("--port 8080 --cluster --rate 10/300s {rule}"))?;
        assert_eq!(scene.paced(1, ALL, 24, milliseconds(100))?, 10, "{rule}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flood_on_every_node_gets_the_rate_once() -> Result<()> {
    let mut scene = Scene::new("--port 8080 --cluster --rate 100")?;
    let arrived = scene.paced(1, ALL, 15_000, milliseconds(2) / 3)?;
    assert!((1045..=1155).contains(&arrived), "{arrived}");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flood_on_every_node_gets_each_window_about_once() -> Result<()> {
    let mut scene = Scene::new("--port 8080 --cluster --rate 100 --algorithm fixed-window")?;
    let arrived = scene.paced(1, ALL, 1350, milliseconds(10) / 3)?;
    assert!((500..=560).contains(&arrived), "{arrived}");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_leaky_bucket_releases_the_rate_once() -> Result<()> {
    let mut scene =
        Scene::new("--port 8080 --cluster --rate 50 --burst 25 --algorithm leaky-bucket")?;
    let arrived = scene.paced(1, ALL, 1200, milliseconds(10) / 3)?;
    assert!((185..=225).contains(&arrived), "{arrived}");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_client_of_one_node_gets_the_whole_rate() -> Result<()> {
    let mut scene = Scene::new("--port 8080 --cluster --rate 100")?;
    let arrived = scene.paced(1, &[1], 1500, milliseconds(2))?;
    assert!((395..=410).contains(&arrived), "{arrived}");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_polite_client_loses_nothing() -> Result<()> {
    for rule in ["--burst 5", "--algorithm fixed-window"] {
        let mut scene = Scene::new(&format!("--port 8080 --cluster --rate 50 {rule}"))?;
        assert_eq!(scene.paced(1, ALL, 150, milliseconds(22))?, 150, "{rule}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_overshoot_is_at_most_a_burst_for_each_node_and_is_repaid() -> Result<()> {
    let mut scene = Scene::new("--port 8080 --cluster --rate 10")?;
    let socket = scene.fleet.client(1)?;
    let started = Instant::now();
    // While Redis is frozen, no node can hear of the others in time.
    scene.redis.signal(Signal::SIGSTOP)?;
    for node in (0..NODES).cycle().take(60) {
        socket.send_to(b"at once", scene.fleet.address_of(node))?;
    }
    scene.redis.signal(Signal::SIGCONT)?;
    scene.wait_until_synced()?;
    assert_eq!(scene.fleet.arrived(1)?, 10 * NODES as u64);
    // Twenty too many take two seconds to repay.
    assert_eq!(scene.paced(1, ALL, 24, milliseconds(50))?, 0);
    // And a full bucket takes one more.
    sleep(milliseconds(3400).saturating_sub(started.elapsed()));
    assert_eq!(scene.burst(1, 0, 10)?, 10);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_node_that_joins_or_restarts_knows_what_was_spent() -> Result<()> {
    let mut scene = Scene::new(TEN)?;
    scene.agents.pop().unwrap().stop(Signal::SIGKILL)?;
    assert_eq!(scene.burst(1, 0, 7)?, 7);
    scene.agents.remove(0).stop(Signal::SIGTERM)?.success()?;
    scene.agents.insert(0, scene.fleet.start(0, &format!("{REDIS} {TEN}"))?);
    scene.agents.push(scene.fleet.start(2, &format!("{REDIS} {TEN}"))?);
    assert_eq!(scene.burst(1, 2, 2)?, 2);
    scene.wait_until_synced()?;
    assert_eq!(scene.burst(1, 0, 10)?, 1);
    assert_eq!(scene.agents[2].metric("limiter_keys")?, 1);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn refill_reaches_every_node() -> Result<()> {
    for rule in ["--penalty 1h", "--algorithm fixed-window"] {
        let mut scene = Scene::new(&format!("{TEN} {rule}"))?;
        assert_eq!(scene.burst(1, 0, 20)?, 10);
        scene.wait_until_synced()?;
        assert_eq!(scene.burst(1, 1, 5)?, 0);
        scene.agents[2].sandbox().run(&format!("refill {}", Fleet::client_ip(1)))?.success()?;
        scene.wait_until_synced()?;
        scene.assert_shared(1)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_penalty_holds_on_every_node() -> Result<()> {
    let mut scene = Scene::new("--port 8080 --cluster --rate 100 --burst 5 --penalty 1h")?;
    scene.burst(1, 0, 50)?;
    scene.wait_until_synced()?;
    assert_eq!((scene.burst(1, 1, 3)?, scene.burst(2, 1, 3)?), (0, 3));
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_bucket_leaves_redis_when_it_is_full() -> Result<()> {
    let mut scene = Scene::new("--port 8080 --cluster --rate 5 --redis-prefix a*[b]")?;
    scene.burst(1, 0, 5)?;
    let buckets = |redis: &Redis| Ok(redis.ask("keys *:b:*")?.lines().count());
    wait_until("the bucket to be stored", || buckets(&scene.redis).map(|count| count == 1))?;
    for key in scene.redis.ask("keys *")?.lines() {
        assert!(key.starts_with("a*[b]:v1:"), "{key}");
        let left: i64 = scene.redis.ask(&format!("pttl {key}"))?.parse()?;
        assert_ne!(left, -1, "{key} never expires");
        assert!(!key.contains(":b:") || left <= 1200, "{key} stays for {left} ms");
    }
    wait_until("the bucket to expire", || buckets(&scene.redis).map(|count| count == 0))
}

/// What an earlier release stored must go on meaning the same.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_layout_in_redis_is_the_documented_one() -> Result<()> {
    let mut scene = Scene::new(TEN)?;
    scene.burst(1, 0, 5)?;
    scene.wait_until_synced()?;
    let key = "limiter:v1:{0}:b:3c9978b0d3274c6d040ac80101000000000000000000000000";
    assert_eq!(scene.only_bucket()?, key);
    assert_eq!(scene.redis.ask(&format!("strlen {key}"))?, "48");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn another_prefix_is_another_fleet() -> Result<()> {
    let mut scene = Scene::new(TEN)?;
    scene.agents.pop().unwrap().stop(Signal::SIGTERM)?;
    assert_eq!(scene.burst(1, 0, 10)?, 10);
    scene.wait_until_synced()?;
    scene.agents.push(scene.fleet.start(2, &format!("{REDIS} {TEN} --redis-prefix limite?"))?);
    assert_eq!(scene.burst(1, 2, 20)?, 10);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn nodes_say_when_they_disagree_and_a_reload_keeps_what_was_spent() -> Result<()> {
    let fleet = scene::fleet()?;
    let write = |fleet: &Fleet, node: usize, rate: &str| {
        let rule = format!("[[rule]]\nname = 'api'\nport = 8080\ncluster = true\nrate = '{rate}'");
        fs::write(fleet.nodes[node].sandbox.host_path(CONFIG), rule)
    };
    (0..NODES).try_for_each(|node| write(&fleet, node, "10/hour"))?;
    let redis = Redis::start(&fleet.hub, "")?;
    let mut scene = Scene::on(fleet, redis, &format!("{REDIS} --config /run/limiter.toml"))?;
    let wait_for_disagreements = |scene: &Scene, count| {
        scene.agents.iter().try_for_each(|agent| {
            wait_until("the comparison", || {
                Ok(agent.metric("limiter_cluster_disagreements")? == count)
            })
        })
    };
    let change = |scene: &Scene, node: usize| -> Result<String> {
        write(&scene.fleet, node, "20/hour")?;
        scene.agents[node].sandbox().run("reload")?.success()
    };
    assert_eq!(scene.burst(1, 0, 10)?, 10);
    scene.wait_until_synced()?;

    change(&scene, 0)?;
    wait_for_disagreements(&scene, 1)?;
    scene.agents[1].wait_for_log("the nodes disagree on rule \"api\"")?;
    let status = scene.agents[1].sandbox().run("status")?.success()?;
    assert!(
        status.contains("on another node each source") && status.contains("20 packets"),
        "{status}"
    );

    (1..NODES).try_for_each(|node| change(&scene, node).map(drop))?;
    wait_for_disagreements(&scene, 0)?;
    let left = scene.burst(1, 1, 30)?;
    scene.wait_until_synced()?;
    assert!(left <= 10, "{left}");
    assert_eq!(scene.burst(1, 2, 30)?, 0);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_node_that_forgot_to_share_a_rule_says_so() -> Result<()> {
    let mut scene = Scene::new(TEN)?;
    scene.agents.pop().unwrap().stop(Signal::SIGTERM)?;
    let alone = scene.fleet.start(2, &format!("{REDIS} {}", TEN.replace("--cluster", "")))?;
    alone.wait_for_log("here it lacks cluster = true; on another node each source")
}
