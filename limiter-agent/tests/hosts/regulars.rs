//! Regular clients while a crowd attacks.

use std::{
    io::{Read, Write},
    net::{IpAddr, SocketAddr},
    thread::sleep,
    time::{Duration, Instant},
};

use limiter_testbed::{Family, Listener, PacketSender, Redis, Signal, UdpSink, frames, xdp::Mode};

use crate::{common::failure, *};

const CAP: &str = "--port 8080 --key all --rate 200 --prefer regulars --regular-after 1s";
const FILE: &str = "/var/lib/limiter/regulars.jsonl";
const REGULARS: u16 = 50;

/// Each is in a /64 of its own.
fn source(family: Family, number: u16) -> IpAddr {
    let [high, low] = number.to_be_bytes();
    match family {
        Family::V4 => [10, 0, 100 + high, low].into(),
        Family::V6 => [0xfd00, 0, 0, 0x1000 + number, 0, 0, 0, 1].into(),
    }
}

fn send(host: &Host, family: Family, numbers: impl IntoIterator<Item = u16>) -> Result<()> {
    let frame = |number| {
        frames::udp(
            SocketAddr::new(source(family, number), 9),
            host.pair.link.server(family, 8080),
            b"hello",
        )
    };
    PacketSender::open(&host.pair.client, "client0")?
        .send(&Vec::from_iter(numbers.into_iter().map(frame)))
}

fn regulars(agent: &Agent) -> Result<u64> {
    agent.metric(r#"limiter_regulars{rule="default"}"#)
}

fn learn(host: &Host, agent: &Agent, family: Family) -> Result<()> {
    for pause in [1200, 0] {
        send(host, family, 0..REGULARS)?;
        sleep(Duration::from_millis(pause));
    }
    wait_until("the regulars", || Ok(regulars(agent)? == u64::from(REGULARS)))
}

/// For 3 s, 2,000 bots offer ten times the cap, and the regulars half of it. Returns how many of the regulars'
/// 300 packets arrive.
fn attack(host: &Host, sink: &mut UdpSink, family: Family) -> Result<u64> {
    let served = |sink: &mut UdpSink| {
        (0..REGULARS).map(|it| sink.count_from(source(family, it))).sum::<Result<u64>>()
    };
    let (before, all_before, started) = (served(sink)?, sink.count()?, Instant::now());
    for tick in 0..60 {
        let bots = (0..100).map(|bot| 1000 + (tick * 100 + bot) % 2000);
        send(host, family, bots.chain((0..5).map(|it| (tick * 5 + it) % REGULARS)))?;
        sleep((Duration::from_millis(50) * u32::from(tick + 1)).saturating_sub(started.elapsed()));
    }
    let all = (sink.count()? - all_before) as f64;
    assert!(
        (550.0..=200.0 + 200.0 * started.elapsed().as_secs_f64()).contains(&all),
        "{all} in all"
    );
    Ok(served(sink)? - before)
}

in_every_mode!(regulars_are_served_in_an_attack_and_straight_after_a_restart);

fn regulars_are_served_in_an_attack_and_straight_after_a_restart(mode: Mode) -> Result<()> {
    let family = if mode == Mode::Generic { Family::V6 } else { V4 };
    let host = Host::new()?.in_mode(mode);
    let (agent, mut sink) = (host.start(CAP)?, UdpSink::bind(&host.pair.server, 8080)?);
    learn(&host, &agent, family)?;
    assert_eq!(attack(&host, &mut sink, family)?, 300);
    assert!(
        agent.metric(r#"limiter_preferred_packets_total{rule="default",verdict="passed"}"#)? >= 300
    );
    assert_eq!(regulars(&agent)?, 50, "a bot has become a regular");
    agent.stop(Signal::SIGTERM)?.success()?;

    let agent = host.start(CAP)?;
    for pause in [2, 0] {
        assert_eq!(attack(&host, &mut sink, family)?, 300);
        sleep(Duration::from_secs(pause));
    }
    assert_eq!(regulars(&agent)?, 50, "a bot has become a regular");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_regular_is_listed_explained_and_forgotten_for_good() -> Result<()> {
    let host = Host::new()?.in_mode(Mode::Tc);
    let agent = host.start(CAP)?;
    learn(&host, &agent, V4)?;
    assert_eq!(host.report("regulars --rule default")?["regulars"][1]["prefix"], "10.0.100.1/32");
    assert_mentions(&host.output("explain 10.0.100.1")?, &["it is preferred"]);
    assert_mentions(
        &host.output("regulars --forget 10.0.100.0/28 10.0.100.20")?,
        &["forgot 17 regulars"],
    );
    assert_mentions(&host.output("explain 10.0.100.1")?, &["kept for preferred sources"]);
    failure(&host.sandbox, "regulars --rule absent", 2)?;
    agent.stop(Signal::SIGKILL)?;
    assert_eq!(regulars(&host.start(CAP)?)?, 33);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_damaged_file_is_set_aside_and_stops_nothing() -> Result<()> {
    let host = Host::new()?.in_mode(Mode::Tc);
    host.start(CAP)?.stop(Signal::SIGTERM)?;
    let line = |host, last: i64| {
        format!(
            r#"{{"rule":"default","prefix":"192.0.2.{host}/32","first_unix_ms":1,"last_unix_ms":{last},"regular":true}}"#
        )
    };
    let now = jiff::Timestamp::now().as_millisecond();
    // Version 1, which every later release must read. The first has not been seen since 1970.
    let whole = format!(
        "{{\"limiter_regulars_version\":1}}\n{}\n{}\n{}\n",
        line(1, 2),
        line(2, now),
        line(3, now)
    );
    for (contents, count, is_damaged) in [
        (&*whole, 2, false),
        (&whole.replace('\n', "\r\n"), 2, false),
        (&whole[..whole.len() - 9], 1, true),
        (&whole.replacen(":1}", ":2}", 1), 0, true),
        ("\0\0\0", 0, true),
    ] {
        host.sandbox.write(FILE, contents)?;
        let agent = host.start(CAP)?;
        assert_eq!(
            (regulars(&agent)?, agent.log()?.contains("set aside as")),
            (count, is_damaged),
            "{contents}"
        );
        agent.stop(Signal::SIGTERM)?.success()?;
    }
    assert_eq!(fs::read(host.sandbox.host_path(&format!("{FILE}.damaged")))?, [0; 3]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn beside_a_challenge_only_a_completed_handshake_makes_a_regular() -> Result<()> {
    let host = Host::new()?.in_mode(Mode::Tc);
    let agent = host.start("--port 8080 --key all --unit connections --rate 8/hour --challenge always --action reject --prefer regulars --regular-after 1s")?;
    let (Pair { client, link, .. }, listener) =
        (&host.pair, Listener::bind(&host.pair.server, 8080)?);
    let connect =
        |number| listener.connect(client, link.client_ip(V4, number), link.server(V4, 8080));
    for _ in 0..2 {
        connect(0)?.exchange(1)?;
        PacketSender::open(client, "client0")?
            .repeat(&frames::tcp_syn((source(V4, 1), 9).into(), link.server(V4, 8080)), 1)?;
        sleep(Duration::from_millis(1200));
    }
    assert_eq!(host.output("regulars")?.lines().count(), 1);
    assert_eq!(regulars(&agent)?, 1);
    let served = |number| (0..8).take_while(|_| connect(number).is_ok()).count();
    assert_eq!([served(1), served(0)], [2, 4]);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn regulars_are_served_in_bytes_and_in_a_cluster() -> Result<()> {
    for flags in ["--rate 6600B/s --burst 6600", "--rate 200 --cluster --redis redis://127.0.0.1"] {
        let host = Host::new()?.in_mode(Mode::Tc);
        let _redis = Redis::start(&host.pair.server, "")?;
        let agent = host.start(&CAP.replace("--rate 200", flags))?;
        let mut sink = UdpSink::bind(&host.pair.server, 8080)?;
        learn(&host, &agent, V4)?;
        assert_eq!(attack(&host, &mut sink, V4)?, 300, "{flags}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_regular_has_its_requests_served_and_others_learn_how_long_to_wait() -> Result<()> {
    let host = Host::new()?.in_mode(Mode::Tc);
    let agent = host.start("--port 8080 --key all --unit requests --rate 8/hour --action respond --prefer regulars --regular-after 1s")?;
    let (Pair { client, link, .. }, listener) =
        (&host.pair, Listener::bind(&host.pair.server, 8080)?);
    // Returns the limiter's response, or nothing if the request has reached the server.
    let request = |number| {
        let refused = agent.packets("default", "rejected")?;
        let judged = agent.judged()?;
        let mut connection =
            listener.connect(client, link.client_ip(V4, number), link.server(V4, 8080))?;
        connection.client.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")?;
        wait_until("the verdict", || Ok(agent.judged()? > judged))?;
        let mut response = String::new();
        if agent.packets("default", "rejected")? > refused {
            connection.client.read_to_string(&mut response)?;
        }
        anyhow::Ok(response)
    };
    for _ in 0..2 {
        request(0)?;
        sleep(Duration::from_millis(1200));
    }
    assert_eq!([request(1)?, request(1)?], ["", ""]);
    // A token comes back every 450 s.
    assert_mentions(&request(1)?, &["429", "Retry-After: 4"]);
    assert_eq!((0..8).take_while(|_| request(0).is_ok_and(|it| it.is_empty())).count(), 4);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_kill_at_any_point_of_a_save_keeps_the_earlier_regulars() -> Result<()> {
    let host = Host::new()?.in_mode(Mode::Tc);
    let agent = host.start(CAP)?;
    learn(&host, &agent, V4)?;
    agent.stop(Signal::SIGTERM)?.success()?;
    let saved = fs::read_to_string(host.sandbox.host_path(FILE))?;
    // What a kill leaves of a line that was being added, and of a new file that was to replace this one.
    host.sandbox.write(FILE, format!("{saved}\n{{\"rule\":\"default\",\"pre"))?;
    host.sandbox.write(&FILE.replace(".jsonl", ".new"), &saved[..saved.len() / 2])?;
    for _ in 0..2 {
        let agent = host.start(CAP)?;
        assert_eq!(regulars(&agent)?, u64::from(REGULARS));
        agent.stop(Signal::SIGKILL)?;
    }
    Ok(())
}
