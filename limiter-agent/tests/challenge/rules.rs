//! A challenged connection meets the rules once, when its handshake completes.

use std::{
    io::{ErrorKind, Read, Write},
    time::{Duration, Instant},
};

use anyhow::Result;
use limiter_testbed::{
    Family::V4, Namespace, Nginx, PacketSender, Pair, Process, Sandbox, wait_until, xdp::Mode,
};
use socket2::SockRef;

use crate::common::{BINARY, PORT};
use crate::scene::{self, ALWAYS, SOME_BYTES, Scene, handshakes, pair};

in_every_mode!(
    a_refused_key_gets_no_cookie_and_only_a_handshake_earns_a_penalty,
    a_leaky_bucket_holds_the_handshake,
    a_request_rule_responds_on_a_spliced_connection,
);

fn a_refused_key_gets_no_cookie_and_only_a_handshake_earns_a_penalty(mode: Mode) -> Result<()> {
    let (reset, refused) = (ErrorKind::ConnectionReset, ErrorKind::ConnectionRefused);
    for (penalty, second, counts) in
        [("", refused, [1, 1, 1]), ("penalty = '1h'", reset, [2, 2, 1])]
    {
        let scene = Scene::new(
            mode,
            &format!("rate = '1/hour'\nchallenge = 'always'\naction = 'reject'\n{penalty}"),
        )?;
        let first = scene.connect(V4, 0)?;
        for expected in [second, refused, refused] {
            assert_eq!(scene::failure_of_connection(&scene.pair, V4, 0)?, expected, "{penalty}");
        }
        assert_eq!((scene.counts()?, scene.agent.packets("web", "rejected")?), (counts, 3));
        first.exchange(SOME_BYTES)?;
    }
    Ok(())
}

fn a_leaky_bucket_holds_the_handshake(mode: Mode) -> Result<()> {
    let scene = Scene::new(
        mode,
        "rate = '1/s'\nburst = 3\nalgorithm = 'leaky-bucket'\nchallenge = 'always'",
    )?;
    let started = Instant::now();
    for seconds in 0..3 {
        // Its probes of the shut window must not get it in early.
        let mut client =
            scene.pair.client.connect(scene.pair.link.client_ip(V4, 0), scene.server(V4))?;
        client.write_all(b"?")?;
        scene.listener.accept(client)?.server.read_exact(&mut [0])?;
        assert!(started.elapsed().as_secs_f64() > f64::from(seconds) - 0.05);
    }
    assert_eq!(handshakes(&scene.agent)?, 3);
    Ok(())
}

fn a_request_rule_responds_on_a_spliced_connection(mode: Mode) -> Result<()> {
    let pair = pair()?;
    let _nginx = Nginx::start(&pair.server, "", "")?;
    let requests =
        format!("[[rule]]\nport = {PORT}\nunit = 'requests'\nrate = '2/hour'\naction = 'respond'");
    let _agent = scene::agent(&pair, mode, &format!("{ALWAYS}\n{requests}"), "")?;
    let each = format!("-o /dev/null http://{}/ ", pair.link.server(V4, PORT));
    let statuses = pair
        .client
        .exec("curl", &format!("-q --noproxy * -sS -w %{{http_code}}, {}", each.repeat(4)))?;
    assert_eq!(statuses, "200,200,429,429,");
    wait_until("the server's sockets to be reset", || {
        Ok(pair.server.exec("ss", "-Htn state established")?.is_empty())
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_dry_run_and_an_allowed_source_are_not_challenged() -> Result<()> {
    for (flags, passed) in [("--dry-run", 1), ("--allow 10.0.0.0/8", 0)] {
        let scene = Scene::on(pair()?, Mode::Generic, ALWAYS, flags)?;
        scene.connect(V4, 0)?.exchange(SOME_BYTES)?;
        assert_eq!(scene.counts()?, [0, 0, passed], "{flags}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn reports_show_the_challenge() -> Result<()> {
    let scene = Scene::new(
        Mode::Generic,
        &format!("{ALWAYS}\n[[rule]]\nname = 'plain'\nport = 1\nrate = 1"),
    )?;
    let _connection = scene.connect(V4, 0)?;
    wait_until("the census", || Ok(scene.agent.metric("limiter_splices")? == 1))?;
    let say = |command| scene.agent.sandbox().run(command)?.success();
    for (command, phrase) in [
        ("status", "1 challenged, 1 passed\n  cookies that came back: 1"),
        ("status", "spliced connections: 1"),
        ("top --once", "web (1 challenged)"),
        ("explain 192.0.2.1", "each of its SYNs is challenged"),
    ] {
        assert!(say(command)?.contains(phrase), "{}", say(command)?);
    }
    assert!(scene.agent.packets("plain", "challenged").is_err());
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn check_says_what_a_challenge_costs_and_mistakes_are_named() -> Result<()> {
    let sandbox = Sandbox::new(BINARY, &Namespace::new()?)?;
    let rule = "--port 80 --rate 1 --unit connections";
    let unpinned = sandbox.run(&format!("check {rule} --challenge 1000/s"))?.success()?;
    for phrase in
        ["beyond 1000 SYNs a second", "without TCP timestamps", "stopping the agent resets it"]
    {
        assert!(unpinned.contains(phrase), "{unpinned}");
    }
    for flags in ["--challenge Always --pin /sys/fs/bpf/x", "--challenge off"] {
        assert!(!sandbox.run(&format!("check {rule} {flags}"))?.success()?.contains("warning"));
    }
    for (command, cause) in [
        ("check --port 80 --rate 1 --challenge always".to_owned(), "needs unit = \"connections\""),
        (format!("check {rule} --challenge yes"), "use off, always, or a rate"),
        (format!("check {rule} --action truncate"), "only DNS over UDP"),
        (format!("{rule} --challenge always --iface lo"), "loopback"),
    ] {
        let outcome = sandbox.run(&command)?;
        assert!(outcome.status.code() == Some(2) && outcome.stderr.contains(cause), "{outcome:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_replayed_cookie_is_charged_like_any_connection() -> Result<()> {
    let scene = Scene::new(Mode::Generic, "rate = '3/hour'\nchallenge = 'always'")?;
    let Pair { client, server, link } = &scene.pair;
    let capture = "-Z root -i client0 -c 1 -U -w /run/ack tcp[13]==16";
    let sandbox = Sandbox::new(BINARY, client)?;
    let mut tcpdump = Process::spawn(sandbox.command_for("tcpdump", capture))?;
    wait_until("tcpdump", || Ok(tcpdump.stderr()?.contains("listening")))?;
    let connection = scene.connect(V4, 0)?;
    tcpdump.wait()?.success()?;
    const PCAP_HEADERS: usize = 24 + 16;
    let ack = &std::fs::read(sandbox.host_path("/run/ack"))?[PCAP_HEADERS..];
    let sender = PacketSender::open(client, &link.client_iface)?;

    // While the connection lives, it is only an old ACK.
    sender.repeat(ack, 5)?;
    connection.exchange(SOME_BYTES)?;
    assert_eq!(scene.counts()?, [1, 1, 1]);

    SockRef::from(&connection.server).set_linger(Some(Duration::ZERO))?;
    drop((connection.server, scene.listener));
    wait_until("the sockets to go", || Ok(server.exec("ss", "-Htan sport 8080")?.is_empty()))?;
    // The port is closed now, so each replay ends at once.
    wait_until("the replays to be refused", || {
        sender.repeat(ack, 1)?;
        Ok(scene.agent.packets("web", "dropped")? > 0)
    })?;
    assert_eq!(scene.agent.packets("web", "passed")?, 3);
    Ok(())
}
