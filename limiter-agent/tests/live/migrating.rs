//! Each row of docs/migrating.md, against the limiter that it names.

use std::{thread, time::Duration};

use anyhow::Result;
use limiter_agent::datapath::{Options, Outcome, Simulator};
use limiter_policy::{Config, Flags};
use limiter_testbed::{Agent, Family::V4, Nginx, Pair, UdpSink, frames};

use crate::common::{BINARY, PORT};
use crate::web::get;

/// Between two refills of a bucket that gains two a second.
const PAUSE: Duration = Duration::from_millis(1250);

/// The code in the "There" cell, and our flags.
fn rows(limiter: &str) -> Vec<(Vec<&'static str>, &'static str)> {
    let rows = include_str!("../../../docs/migrating.md").lines();
    let rows = rows.filter(|row| row.starts_with(&format!("| {limiter} |"))).map(|row| {
        let mut code: Vec<_> = row.split('`').skip(1).step_by(2).collect();
        let ours = code.pop().unwrap();
        (code, ours)
    });
    let rows: Vec<_> = rows.collect();
    assert!(!rows.is_empty(), "{limiter}");
    rows
}

fn ours(pair: &Pair, flags: &str) -> Result<Agent> {
    Agent::start(BINARY, &pair.server, &format!("--iface server0 --port {PORT} {flags}"))
}

/// How many have arrived after each of: a burst, another client's burst, and a later burst.
fn datagrams<T>(protect: impl FnOnce(&Pair) -> Result<T>) -> Result<Vec<u64>> {
    let pair = Pair::new()?;
    let (mut sink, _guard) = (UdpSink::bind(&pair.server, PORT)?, protect(&pair)?);
    let burst = |(client, pause)| {
        thread::sleep(pause);
        pair.send_udp(V4, client, PORT, 20).and_then(|()| sink.count())
    };
    [(0, Duration::ZERO), (1, Duration::ZERO), (0, PAUSE)].into_iter().map(burst).collect()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn nftables_and_hashlimit_admit_the_same_packets() -> Result<()> {
    for (theirs, flags) in rows("nftables") {
        let chain = format!("type filter hook input priority 0; udp dport {PORT} {};", theirs[0]);
        let table = format!("table ip limits {{ chain input {{ {chain} }}; }}");
        let expected = datagrams(|pair| pair.server.nft(&table))?;
        assert_eq!(datagrams(|pair| ours(pair, flags))?, expected, "{flags}");
    }
    for (theirs, flags) in rows("hashlimit") {
        let rule = format!(
            "-A INPUT -p udp -m hashlimit --hashlimit-name limits --hashlimit-htable-expire 60000 {} -j DROP",
            theirs[0]
        );
        let expected = datagrams(|pair| pair.server.exec("iptables", &rule))?;
        assert_eq!(datagrams(|pair| ours(pair, flags))?, expected, "{flags}");
    }
    Ok(())
}

/// For two waves of requests: each status, and in which half second it came.
fn requests(pair: &Pair) -> Result<Vec<(u16, u128)>> {
    let (started, mut asking) = (std::time::Instant::now(), Vec::new());
    for wave in 0..2 {
        thread::sleep((PAUSE * wave).saturating_sub(started.elapsed()));
        for _ in 0..8 {
            let mut stream =
                pair.client.connect(pair.link.client_ip(V4, 0), pair.link.server(V4, PORT))?;
            let half_second = move || (started.elapsed().as_millis() + 20) / 500;
            asking.push(thread::spawn(move || {
                get(&mut stream, "/").map(|status| (status, half_second()))
            }));
        }
    }
    let mut answers: Vec<_> =
        asking.into_iter().map(|asking| asking.join().unwrap()).collect::<Result<_>>()?;
    answers.sort_unstable();
    Ok(answers)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn nginx_gives_the_same_answers_at_the_same_times() -> Result<()> {
    for (theirs, flags) in rows("nginx") {
        let (with_nginx, with_ours) = (Pair::new()?, Pair::new()?);
        let zone = format!("limit_req_zone $binary_remote_addr zone=clients:1m {};", theirs[0]);
        let _limiting = Nginx::start(
            &with_nginx.server,
            &zone,
            &format!("limit_req zone=clients {};", theirs[1]),
        )?;
        let (_plain, _agent) = (Nginx::start(&with_ours.server, "", "")?, ours(&with_ours, flags)?);
        assert_eq!(requests(&with_ours)?, requests(&with_nginx)?, "{flags}");
    }
    Ok(())
}

/// From a time in seconds to how long the request waits, or `None` if it is refused.
type Model = Box<dyn FnMut(f64) -> Option<f64>>;

fn number(setting: &str, after: &str) -> f64 {
    let rest = setting.split_once(after).unwrap().1;
    rest.split(|character: char| !character.is_ascii_digit())
        .find_map(|word| word.parse().ok())
        .unwrap()
}

fn limit_req(setting: &str) -> Model {
    let (rate, burst, waits) =
        (number(setting, "rate"), number(setting, "burst"), !setting.contains("nodelay"));
    let (mut excess, mut last) = (0.0_f64, 0.0);
    Box::new(move |now| {
        let next = (excess - rate * (now - last) + 1.0).max(0.0);
        (next <= burst).then(|| (excess, last) = (next, now))?;
        Some(if waits { excess / rate } else { 0.0 })
    })
}

fn limit_count(setting: &str) -> Model {
    let (most, window) = (number(setting, "count"), number(setting, "time_window"));
    let (mut count, mut ends) = (0.0, 0.0);
    Box::new(move |now| {
        if now >= ends {
            (count, ends) = (0.0, now + window);
        }
        count += 1.0;
        (count <= most).then_some(0.0)
    })
}

/// A request is served on credit, and the next one pays.
fn guava(setting: &str) -> Model {
    let (rate, mut stored, mut free_at) = (number(setting, "create"), 0.0_f64, 0.0);
    Box::new(move |now| {
        (free_at <= now).then(|| stored = rate.min(stored + (now - free_at) * rate))?;
        let used = stored.min(1.0);
        (stored, free_at) = (stored - used, now + (1.0 - used) / rate);
        Some(0.0)
    })
}

fn spring(setting: &str) -> Model {
    let [rate, capacity, price] =
        ["replenishRate", "burstCapacity", "requestedTokens"].map(|name| number(setting, name));
    let (mut tokens, mut last) = (capacity, 0.0);
    Box::new(move |now| {
        (tokens, last) = (capacity.min(tokens + (now.floor() - last) * rate), now.floor());
        (tokens >= price).then(|| tokens -= price).map(|()| 0.0)
    })
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_other_rows_agree_with_models_of_their_algorithms() -> Result<()> {
    let rows = ["APISIX", "Guava", "Spring Cloud Gateway"].into_iter().flat_map(rows);
    for (theirs, flags) in rows {
        let mut model = match theirs[0] {
            "limit-req" => limit_req(theirs[1]),
            "limit-count" => limit_count(theirs[1]),
            setting if setting.starts_with("RateLimiter") => guava(setting),
            setting => spring(setting),
        };
        let words = format!("--port 80 --redis redis://192.0.2.1 {flags}");
        let policy = Config::load(&Flags::from_words(words.split(' '))?)?.policy;
        let limiter = Simulator::new(policy, Options::new(16))?;
        // Whole seconds, since Spring knows no others.
        let waves =
            [(0, 9), (1, 1), (2, 7), (3, 3), (10, 2), (11, 9), (299, 3), (300, 12), (301, 4)];
        let times =
            waves.into_iter().flat_map(|(second, count)| std::iter::repeat_n(1000 + second, count));
        for (port, second) in (1024..).zip(times) {
            let (from, to) = (([192, 0, 2, 2], port).into(), ([192, 0, 2, 3], 80).into());
            let request = frames::tcp(from, to, b"GET / HTTP/1.1\r\n\r\n");
            let wait = match limiter.judge(&request, Duration::from_secs(second))? {
                Outcome::Passed => Some(0.0),
                Outcome::Delayed(wait) => Some(wait.as_secs_f64()),
                Outcome::Dropped | Outcome::Rejected => None,
            };
            assert_eq!(wait, model(second as f64), "{flags} at {second}");
        }
    }
    Ok(())
}
