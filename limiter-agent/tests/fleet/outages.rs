//! Redis goes away, in each way that it can.

use std::thread::sleep;

use anyhow::Result;
use limiter_testbed::{Fleet, Redis, Signal, wait_until};

use crate::scene::{self, REDIS, Scene, TEN, milliseconds};

const POLICIES: [(&str, u64); 3] = [("local", 10), ("pass", 30), ("refuse", 0)];

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_agent_starts_without_redis_and_shares_once_it_is_there() -> Result<()> {
    for (policy, admitted) in POLICIES {
        let fleet = scene::fleet()?;
        let mut redis = Redis::start(&fleet.hub, "")?;
        redis.kill()?;
        let mut scene =
            Scene::on(fleet, redis, &format!("{REDIS} {TEN} --on-redis-failure {policy}"))?;
        assert_eq!(scene.burst(1, 0, 30)?, admitted, "{policy}");
        let status = scene.agents[0].sandbox().run("status")?.success()?;
        assert!(status.contains("redis: DOWN") && status.contains("refused"), "{status}");
        scene.agents[0].wait_for_log("Redis is down")?;
        scene.redis.revive()?;
        scene.wait_for_redis(true)?;
        scene.assert_shared(2)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_policy_applies_within_two_seconds_of_a_freeze() -> Result<()> {
    for (policy, admitted) in POLICIES {
        let mut scene = Scene::new(&format!("{TEN} --on-redis-failure {policy}"))?;
        assert_eq!(scene.burst(3, 0, 20)?, 10);
        scene.redis.signal(Signal::SIGSTOP)?;
        sleep(milliseconds(2000));
        assert_eq!(scene.burst(1, 0, 30)?, admitted, "{policy}");
        assert_eq!(scene.burst(3, 0, 5)?, if policy == "pass" { 5 } else { 0 }, "{policy}");
        assert_eq!(scene.agents[0].metric("limiter_redis_up")?, 0);
        scene.agents[0].wait_for_log("it does not answer")?;
        scene.redis.signal(Signal::SIGCONT)?;
        scene.wait_for_redis(true)?;
        scene.assert_shared(2)?;
    }
    Ok(())
}

/// The thawed Redis runs the batches that timed out, and the nodes send them again.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_batch_that_is_sent_again_counts_once() -> Result<()> {
    for rule in ["", "--algorithm fixed-window"] {
        let mut scene = Scene::new(&format!("{TEN} {rule}"))?;
        // With the agent stopped, the report is certain to go to the frozen Redis.
        scene.agents[0].signal(Signal::SIGSTOP)?;
        let socket = scene.fleet.client(1)?;
        (0..3).try_for_each(|_| socket.send_to(b"once", scene.fleet.address_of(0)).map(drop))?;
        scene.redis.signal(Signal::SIGSTOP)?;
        scene.agents[0].signal(Signal::SIGCONT)?;
        scene.wait_for_redis(false)?;
        assert_eq!((scene.burst(1, 0, 1)?, scene.burst(1, 1, 2)?), (1, 2));
        scene.redis.signal(Signal::SIGCONT)?;
        scene.wait_for_redis(true)?;
        scene.wait_until_synced()?;
        assert_eq!(scene.burst(1, 2, 10)?, 4, "{rule}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_redis_that_comes_back_empty_is_told_everything_again() -> Result<()> {
    let mut scene = Scene::new(TEN)?;
    assert_eq!(scene.burst(1, 0, 6)?, 6);
    scene.agents.pop().unwrap().stop(Signal::SIGKILL)?;
    scene.wait_until_synced()?;
    scene.redis.kill()?;
    scene.wait_for_redis(false)?;
    let refused = scene.agents[0].sandbox().run(&format!("refill {}", Fleet::client_ip(9)))?;
    assert!(!refused.status.success() && refused.stderr.contains("on this node alone"));
    scene.redis.revive()?;
    scene.wait_for_redis(true)?;
    let is_stored = |redis: &Redis| Ok(!redis.ask("keys *:b:*")?.is_empty());
    wait_until("the bucket to be back", || is_stored(&scene.redis))?;

    scene.redis.ask("flushall")?;
    scene.redis.ask("script flush")?;
    wait_until("the bucket to be back", || is_stored(&scene.redis))?;
    scene.agents.push(scene.fleet.start(2, &format!("{REDIS} {TEN}"))?);
    assert_eq!(scene.burst(1, 2, 10)?, 4);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_dropped_connection_is_no_outage() -> Result<()> {
    let mut scene = Scene::new(&format!("{TEN} --on-redis-failure refuse"))?;
    scene.redis.ask("client kill type normal")?;
    assert_eq!(scene.paced(1, &[0], 8, milliseconds(100))?, 8);
    assert!(!scene.agents[0].log()?.contains("Redis is down"));
    scene.assert_shared(2)?;
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_node_that_is_cut_off_limits_alone_and_then_catches_up() -> Result<()> {
    let mut scene = Scene::new(TEN)?;
    assert_eq!(scene.burst(3, 2, 10)?, 10);
    scene.wait_until_synced()?;
    scene.while_cut_off(2, |scene| {
        scene.assert_shared(2)?;
        assert_eq!((scene.burst(1, 0, 3)?, scene.burst(1, 2, 4)?), (3, 4));
        scene.agents[0]
            .sandbox()
            .run(&format!("refill {}", Fleet::client_ip(3)))?
            .success()
            .map(drop)
    })?;
    assert_eq!(scene.burst(1, 1, 10)?, 3, "what it spent alone counts");
    assert_eq!(scene.burst(2, 2, 10)?, 0, "it learns what it missed");
    assert_eq!(scene.burst(3, 2, 20)?, 10, "it does not undo a refill");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_refill_waits_for_a_node_whose_spending_redis_never_saw() -> Result<()> {
    for rule in [TEN, "--port 8080 --cluster --rate 10 --penalty 1h"] {
        let mut scene = Scene::new(rule)?;
        scene.while_cut_off(2, |scene| {
            assert_eq!(scene.burst(1, 2, 20)?, 10);
            scene.agents[0].sandbox().run(&format!("refill {}", Fleet::client_ip(1)))?.success()?;
            // The refill has to outlive a bucket that fills in a second.
            sleep(milliseconds(1500));
            Ok(())
        })?;
        assert_eq!(scene.burst(1, 2, 10)?, 10, "{rule}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn spending_in_an_outage_leaves_no_debt() -> Result<()> {
    let mut scene = Scene::new(TEN)?;
    scene.while_cut_off(2, |scene| {
        assert_eq!((scene.burst(1, 0, 10)?, scene.burst(1, 2, 10)?), (10, 10));
        Ok(())
    })?;
    let milliseconds_left: u64 =
        scene.redis.ask(&format!("pttl {}", scene.only_bucket()?))?.parse()?;
    assert!((3_500_000..=3_600_001).contains(&milliseconds_left), "{milliseconds_left}");
    Ok(())
}

/// The journal has forgotten the announcement by the time that the agent wakes.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_agent_that_was_frozen_learns_what_it_missed() -> Result<()> {
    let mut scene = Scene::new(TEN)?;
    scene.agents[2].signal(Signal::SIGSTOP)?;
    assert_eq!(scene.burst(1, 0, 6)?, 6);
    scene.wait_until_synced()?;
    wait_until("the journal to expire", || Ok(scene.redis.ask("keys *journal")?.is_empty()))?;
    scene.agents[2].signal(Signal::SIGCONT)?;
    scene.wait_until_synced()?;
    assert_eq!(scene.burst(1, 2, 10)?, 4);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_stored_bucket_outlives_a_clock_that_was_set_back_and_garbage_is_ignored() -> Result<()> {
    let a_day_ahead = "(function(b)\
        redis.call('SET',KEYS[1],struct.pack('<dddddd',b[1]+864e8,b[2],0,0,0,b[6]+864e8))\
        end)({struct.unpack('<dddddd',redis.call('GET',KEYS[1]))})";
    for (damage, left) in [(a_day_ahead, 4), ("redis.call('SET',KEYS[1],'garbage')", 10)] {
        let mut scene = Scene::new(TEN)?;
        scene.agents.pop().unwrap().stop(Signal::SIGKILL)?;
        assert_eq!(scene.burst(1, 0, 6)?, 6);
        scene.wait_until_synced()?;

        assert_eq!(scene.redis.ask(&format!("eval {damage} 1 {}", scene.only_bucket()?))?, "");
        scene.agents.push(scene.fleet.start(2, &format!("{REDIS} {TEN}"))?);
        assert_eq!(scene.burst(1, 2, 20)?, left, "{damage}");
        scene.assert_shared(2)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_redis_that_takes_no_writes_is_down() -> Result<()> {
    let mut scene = Scene::new(TEN)?;
    scene.redis.ask("config set maxmemory 1")?;
    scene.wait_for_redis(false)?;
    scene.agents[0].wait_for_log("maxmemory")?;
    scene.redis.ask("config set maxmemory 0")?;
    scene.wait_for_redis(true)?;
    scene.assert_shared(1)?;
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_slow_start_is_no_outage() -> Result<()> {
    let mut fleet = scene::fleet()?;
    let _redis = Redis::start(&fleet.hub, "")?;
    let add = |number| format!("link add many{number} up type veth peer name peer{number}\n");
    fleet.nodes[0].sandbox.namespace().ip(&String::from_iter((0..200).map(add)))?;
    let (socket, to) = (fleet.client(1)?, fleet.address_of(0));
    let flags = format!(
        "--iface many* {REDIS} --port 8080 --cluster --rate 1000 --on-redis-failure refuse"
    );
    let (agent, sent) = std::thread::scope(|scope| {
        let (start, mut sent, mut after) = (scope.spawn(|| fleet.start(0, &flags)), 0, 0);
        while after < 50 {
            socket.send_to(b"polite", to)?;
            (sent, after) = (sent + 1, after + u32::from(start.is_finished()));
            sleep(milliseconds(20));
        }
        anyhow::Ok((start.join().expect("the start panicked")?, sent))
    })?;
    assert_eq!((agent.packets("default", "dropped")?, fleet.arrived(1)?), (0, sent));
    assert!(!agent.log()?.contains("Redis is down"));
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_replica_that_a_sentinel_takes_for_the_master_is_not_used() -> Result<()> {
    let fleet = scene::fleet()?;
    let hub = Fleet::HUB;
    let _replica = Redis::start(&fleet.hub, &format!("replicaof {hub} 1\nreplica-read-only no"))?;
    let _sentinel =
        Redis::start(&fleet.hub, &format!("port 26379\nsentinel monitor main {hub} 6379 1"))?;
    let agent = fleet.start(0, &format!("{TEN} --redis redis+sentinel://{hub}/main"))?;
    agent.wait_for_log("it is a replica")?;
    assert_eq!(agent.metric("limiter_redis_up")?, 0);
    Ok(())
}
