//! The ways to reach Redis.

use anyhow::Result;
use limiter_testbed::{Fleet, Process, Redis, Signal, wait_until};
use tempfile::TempDir;

use crate::common::CONFIG;
use crate::scene::{self, Scene, TEN};

const HUB: &str = Fleet::HUB;
const PASSWORD: &str = "hunter2@/#";

fn scene(config: &str, url: &str) -> Result<Scene> {
    let fleet = scene::fleet()?;
    let redis = Redis::start(&fleet.hub, config)?;
    Scene::on(fleet, redis, &format!("{TEN} --redis {url}"))
}

fn everything_shown(scene: &Scene) -> Result<String> {
    let agent = &scene.agents[0];
    let status = |flag| agent.sandbox().run(&format!("status {flag}"))?.success();
    Ok([agent.log()?, agent.metrics()?, status("")?, status("--json")?].concat())
}

/// The user has only the rights that the manual asks for.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_password_or_a_user_logs_in_and_is_never_shown() -> Result<()> {
    let manual = include_str!("../../../docs/cluster.md");
    let user = manual.lines().find_map(|line| line.trim().strip_prefix("ACL SETUSER ")).unwrap();
    for (config, login) in [
        (format!("requirepass {PASSWORD}"), ""),
        (format!("user default off\nuser {}", user.replace("PASSWORD", PASSWORD)), "limiter"),
    ] {
        let mut scene = scene(&config, &format!("redis://{login}:{PASSWORD}@{HUB}/3"))?;
        scene.assert_shared(1)?;
        let shown = everything_shown(&scene)?;
        assert!(shown.contains("redis: up") && !shown.contains("hunter2"), "{shown}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_wrong_password_is_named_but_not_shown() -> Result<()> {
    let scene = scene("requirepass other", &format!("redis://:{PASSWORD}@{HUB}"))?;
    let shown = everything_shown(&scene)?;
    assert!(shown.contains("invalid username-password") && !shown.contains("hunter2"), "{shown}");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_socket_of_another_user_is_reached() -> Result<()> {
    let fleet = scene::fleet()?;
    let redis = Redis::start(&fleet.hub, "port 0\nunixsocketperm 700")?;
    std::os::unix::fs::chown(redis.socket(), Some(65534), Some(65534))?;
    let flags = format!("{TEN} --redis redis+unix://{}", redis.socket().display());
    Scene::on(fleet, redis, &flags)?.assert_shared(1)?;
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn tls_trusts_only_a_known_certificate() -> Result<()> {
    let (fleet, folder) = (scene::fleet()?, TempDir::new()?);
    let at = folder.path().display();
    fleet.hub.exec(
        "openssl",
        &format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=redis \
             -addext subjectAltName=IP:{HUB} -addext basicConstraints=critical,CA:FALSE \
             -keyout {at}/key -out {at}/cert"
        ),
    )?;
    let config = format!(
        "port 0\ntls-port 6379\ntls-cert-file {at}/cert\ntls-key-file {at}/key\ntls-auth-clients no"
    );
    let redis = Redis::start(&fleet.hub, &config)?;
    let doubter = fleet.start(0, &format!("{TEN} --redis rediss://{HUB}"))?;
    doubter.wait_for_log("certificate")?;
    assert_eq!(doubter.metric("limiter_redis_up")?, 0);
    doubter.stop(Signal::SIGTERM)?;

    let mut command = fleet.nodes[0].sandbox.command(&format!("--iface server0 {TEN}"));
    command
        .env("SSL_CERT_FILE", folder.path().join("cert"))
        .env("LIMITER_REDIS", format!("rediss://{HUB}"));
    let truster = Process::spawn(command)?;
    wait_until("Redis to be up", || Ok(truster.stderr()?.contains("Redis is up")))?;
    drop(truster);

    Scene::on(fleet, redis, &format!("{TEN} --redis rediss://{HUB}#insecure"))?.assert_shared(1)?;
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_sentinel_failover_is_followed_and_loses_nothing() -> Result<()> {
    let fleet = scene::fleet()?;
    let master = Redis::start(&fleet.hub, "")?;
    let replica = Redis::start(&fleet.hub, &format!("port 6380\nreplicaof {HUB} 6379"))?;
    let is_synced = || Ok(replica.ask("info replication")?.contains("master_link_status:up"));
    wait_until("the replica to be in sync", is_synced)?;
    let _sentinel = Redis::start(
        &fleet.hub,
        &format!(
            "port 26379\nrequirepass guard\nsentinel monitor main {HUB} 6379 1\n\
             sentinel down-after-milliseconds main 1000"
        ),
    )?;
    let url = format!("redis+sentinel://{HUB}:1,{HUB}/main?sentinel_password=guard");
    let mut scene = Scene::on(fleet, master, &format!("{TEN} --redis {url}"))?;
    assert_eq!(scene.burst(1, 0, 3)?, 3);
    scene.wait_until_synced()?;

    scene.redis.kill()?;
    assert_eq!(scene.burst(1, 1, 3)?, 3);
    // Sentinel closes the replica's connections as it promotes it, so a question may go unanswered.
    let is_master = || Ok(replica.ask("role").is_ok_and(|role| role.starts_with("master")));
    wait_until("the failover", is_master)?;
    scene.wait_until_synced()?;
    assert_eq!(scene.burst(1, 2, 10)?, 4);
    scene.assert_shared(2)?;
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_redis_cluster_holds_buckets_on_each_of_its_servers() -> Result<()> {
    let fleet = scene::fleet()?;
    let server = |port| Redis::start(&fleet.hub, &format!("port {port}\ncluster-enabled yes"));
    let (first, others) = (server(7000)?, [server(7001)?, server(7002)?]);
    first.ask(&format!("--cluster create {HUB}:7000 {HUB}:7001 {HUB}:7002 --cluster-yes"))?;
    for redis in others.iter().chain([&first]) {
        wait_until("the cluster", || Ok(redis.ask("cluster info")?.contains("cluster_state:ok")))?;
    }
    let flags = format!("{TEN} --redis redis://{HUB}:7000");
    let mut scene = Scene::on(fleet, first, &flags)?;
    scene.assert_shared(1)?;
    scene.agents.pop().unwrap().stop(Signal::SIGTERM)?;
    (2..40).try_for_each(|client| scene.burst(client, 0, 9).map(drop))?;
    scene.wait_until_synced()?;
    for redis in others.iter().chain([&scene.redis]) {
        assert!(!redis.ask("keys *:b:*")?.is_empty());
    }
    scene.agents.push(scene.fleet.start(2, &flags)?);
    for client in 2..40 {
        assert_eq!(scene.burst(client, 2, 5)?, 1, "client {client}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_mistake_in_the_settings_is_named_and_shows_no_password() -> Result<()> {
    let sandbox = scene::fleet()?.nodes.remove(0).sandbox;
    let rule = "[[rule]]\nport = 80\nrate = 1\ncluster = true\n";
    for (config, cause) in [
        (rule.to_owned(), "limiter.toml:4: cluster: a shared limit needs redis"),
        (format!("redis = 'redis://:hunter2@'\n{rule}"), "a host is written like"),
        (format!("redis = redis://:hunter2@cache\n{rule}"), "limiter.toml:1"),
        (format!("redis = 'redis://:hunter2@cache\n{rule}"), "limiter.toml:1"),
        (format!("redis = ['redis://:hunter2@a', 'redis://:hunter2@b']\n{rule}"), "limiter.toml:1"),
        (format!("redis_prefix = '{{a}}'\n{rule}"), "braces"),
        (rule.replace("cluster = true", "on_redis_failure = 'pass'"), "only a cluster rule"),
    ] {
        sandbox.write(CONFIG, &config)?;
        let outcome = sandbox.run("check --config /run/limiter.toml")?;
        assert_eq!(outcome.status.code(), Some(2), "{config}");
        assert!(
            outcome.stderr.contains(cause) && !outcome.stderr.contains("hunter2"),
            "{}",
            outcome.stderr
        );
    }
    for flags in ["--rediss redis://:hunter2@a", "redis://:hunter2@a", "--rate redis://:hunter2@a"]
    {
        let outcome = sandbox.run(&format!("--port 80 {flags}"))?;
        assert!(
            !outcome.status.success() && !outcome.stderr.contains("hunter2"),
            "{}",
            outcome.stderr
        );
    }
    Ok(())
}
