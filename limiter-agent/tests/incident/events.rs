//! The event log, through the real binary.

use std::net::Ipv4Addr;

use anyhow::Result;
use limiter_testbed::{Family::V4, Link, Process, Redis, Signal, wait_until};
use serde_json::json;

use crate::common::{Host, PORT, assert_mentions};
use crate::{FOLDER, new_host};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_episode_has_its_beginning_penalty_and_end_and_outlives_a_kill() -> Result<()> {
    let host = new_host()?;
    let agent = host.start("--name web --rate 10/hour --penalty 1h")?;
    let follower = Process::spawn(host.sandbox.command("events --follow --json"))?;
    host.pair.send_udp(V4, 0, PORT, 50)?;
    host.pair.send_udp(V4, 2, PORT, 5)?;
    wait_until("the episode to end", || Ok(follower.stdout()?.contains("refusal_ended")))?;
    host.output("ban 10.0.1.0/24 --for 1h --by ann --reason flood")?;
    host.output("reload")?;
    agent.stop(Signal::SIGKILL)?;

    let story = ["start", "refusal_began", "penalty", "refusal_ended", "ban", "reload"];
    assert_eq!(host.kinds("")?, story);
    let events = host.events("--addr 10.0.1.1")?;
    assert_eq!(
        [&events[2]["rule"], &events[2]["key"], &events[2]["packets"]],
        [&json!("web"), &json!("10.0.1.1"), &json!(40)]
    );
    assert_eq!([&events[3]["by"], &events[3]["reason"]], ["ann", "flood"]);
    assert!(events[3]["until"].as_str() > events[3]["time"].as_str());
    assert_eq!(host.kinds("--rule web")?, story[1..4]);
    assert_eq!(host.kinds("--addr 10.0.2.0/24")?, [""; 0]);
    assert_eq!(
        host.kinds(&format!("--since {}", events[3]["time"].as_str().unwrap()))?,
        story[4..]
    );
    assert_eq!(host.output("events --until 1h")?, "no events\n");
    assert_mentions(
        &host.output("events --since 10min")?,
        &["10.0.1.1: rule \"web\" stopped refusing it, after 40 packets"],
    );

    host.start("--rate 1")?.stop(Signal::SIGTERM)?;
    assert_eq!(host.kinds(FOLDER)?[6..], ["start", "stop"]);
    wait_until("the follower", || Ok(follower.stdout()?.lines().count() == 8))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flood_keeps_the_heaviest_counts_the_rest_and_pushes_out_no_ban() -> Result<()> {
    const FORGED: u32 = 50_000;
    let host = new_host()?;
    let agent = host.start("--rate 1/hour --events 64KiB")?;
    host.output("ban 192.0.2.1 --reason yesterday")?;
    let heavy = Ipv4Addr::new(203, 0, 113, 7);
    let forged = (0..FORGED).flat_map(|number| [Ipv4Addr::from_bits(11 << 24 | number); 2]);
    host.send_from(
        forged
            .enumerate()
            .flat_map(|(turn, light)| [Some(light), (turn % 20 == 0).then_some(heavy)])
            .flatten(),
    )?;
    agent.stop(Signal::SIGTERM)?;

    let events = host.events("")?;
    let of = |kind| events.iter().filter(move |event| event["event"] == kind);
    let sum = |kind, field| of(kind).map(|event| event[field].as_u64().unwrap()).sum::<u64>();
    let heaviest = of("refusal_ended").max_by_key(|event| event["packets"].as_u64()).unwrap();
    assert!(
        heaviest["key"] == heavy.to_string() && heaviest["packets"].as_u64() > Some(4000),
        "{heaviest}"
    );
    assert!(
        sum("left_out", "left_out").abs_diff(FORGED.into()) < u64::from(FORGED) / 4,
        "{events:?}"
    );
    assert_eq!(of("ban").count(), 1);
    let disk = host.sandbox.exec("du", "-sk /var/lib/limiter/events")?;
    assert!(disk.split('\t').next().unwrap().parse::<u64>()? <= 64, "{disk}");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn outages_pressure_and_failed_reloads_are_recorded() -> Result<()> {
    let host = Host::new()?;
    let mut redis = Redis::start(&host.pair.server, "")?;
    Link::connect(&host.pair.client, &host.pair.server, 1)?;
    let config = format!("max_keys = 16\n[[rule]]\nport = {PORT}\nrate = '5/hour'");
    let flags =
        format!("--iface server0,server1 --redis redis+unix://{}", redis.socket().display());
    let _agent = host.start_configured_with(&config, &flags)?;
    let wait_for =
        |kind: &str| wait_until(kind, || Ok(host.kinds("")?.iter().any(|it| it == kind)));
    redis.kill()?;
    wait_for("redis_down")?;
    redis.revive()?;
    wait_for("redis_up")?;
    host.pair.server.ip("link delete server1")?;
    wait_for("detached")?;
    Link::connect(&host.pair.client, &host.pair.server, 1)?;
    wait_for("attached")?;
    host.send_from((0..5000).map(|number| Ipv4Addr::from_bits(11 << 24 | number)))?;
    wait_for("pressure")?;
    host.reload("rubbish")?;
    wait_for("reload_failed")
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_full_disk_stops_neither_limiting_nor_an_unban_and_the_log_owns_up() -> Result<()> {
    let host = new_host()?;
    host.sandbox.exec("mount", "-t tmpfs -o size=1m tmpfs /var/lib")?;
    let agent = host.start("--rate 3/hour")?;
    host.output("ban 10.0.1.1 10.0.1.2 --by ann")?;
    host.output("ban 10.0.1.2")?;
    assert!(host.sandbox.exec("cp", "/dev/zero /var/lib/filler").is_err());
    assert_eq!(host.output("unban 10.0.1.1")?, "removed the ban of 10.0.1.1\n");
    assert_eq!(host.pair.arriving(V4, 0, PORT, 9)?, 3);
    assert!(agent.metric(r#"limiter_failures_total{cause="event_lost"}"#)? > 0);
    agent.wait_for_log("events are being lost")?;
    agent.stop(Signal::SIGKILL)?;

    let _agent = host.start("--rate 3/hour")?;
    assert_eq!([host.pair.arriving(V4, 0, PORT, 9)?, host.pair.arriving(V4, 1, PORT, 9)?], [3, 0]);
    // A change this large takes a new file, for which there is no room.
    let many: Vec<_> =
        (0..1100).map(|number| format!("11.0.{}.{}", number / 256, number % 256)).collect();
    host.sandbox.exec("rm", "/var/lib/filler")?;
    host.output(&format!("ban {}", many.join(" ")))?;
    assert!(host.kinds("")?.contains(&"lost".to_owned()));
    assert!(host.sandbox.exec("cp", "/dev/zero /var/lib/filler").is_err());
    assert_mentions(
        &host.output(&format!("unban 10.0.1.2 {}", many.join(" ")))?,
        &["in force but not stored"],
    );
    assert_eq!(host.pair.arriving(V4, 1, PORT, 9)?, 3);
    host.sandbox.exec("rm", "/var/lib/filler")?;
    let stored = || host.sandbox.exec("cat", "/var/lib/limiter/lists.jsonl");
    wait_until("it to be stored", || Ok(stored()?.lines().count() == 1))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reason_and_an_owner_stay_text() -> Result<()> {
    const ODD: &str = "a\u{1b}[2J\n\"b\" $(x) д";
    let host = new_host()?;
    let _agent = host.start("--rate 1")?;
    host.output_with("ban 192.0.2.1 --reason", ODD)?;
    let answer = host.output_with("ban 192.0.2.1 --by", ODD)?;
    for shown in
        [answer, host.output("list")?, host.output("explain 192.0.2.1")?, host.output("events")?]
    {
        assert!(
            !shown.contains('\u{1b}') && shown.contains("a\\u{1b}[2J\\n\"b\" $(x) д"),
            "{shown}"
        );
    }
    assert_eq!([&host.events("")?[1]["reason"], &host.report("list")?["bans"][0]["by"]], [ODD; 2]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn with_the_log_off_nothing_is_written() -> Result<()> {
    let host = new_host()?;
    host.start("--rate 1 --events off")?.stop(Signal::SIGTERM)?;
    host.output(&format!("ban 192.0.2.1 {FOLDER}"))?;
    assert_mentions(&host.sandbox.run("events")?.stderr, &["has no events"]);
    Ok(())
}
