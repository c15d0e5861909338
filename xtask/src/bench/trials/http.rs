//! What nginx and its clients gain.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use limiter_testbed::{Agent, Family::V4, Namespace, Nginx, PacketSender, Pair, cpus, frames};
use nix::unistd::gettid;

use super::Figure;
use crate::bench::{card::Card, measure::median, rows::PORT, sysfs, traffic};

const SECONDS: u32 = 3;
const NO_LOG: &str = "access_log off;";

/// The client's CPU and the server's. A process inherits the CPU of the thread that starts it.
#[derive(Clone, Copy)]
struct Cpus {
    client: usize,
    server: usize,
}

fn on_own_thread<T: Send>(work: impl FnOnce(Cpus) -> Result<T> + Send) -> Result<T> {
    let [client, .., server] = cpus::available()?[..] else { anyhow::bail!("this needs two CPUs") };
    thread::scope(|scope| scope.spawn(|| work(Cpus { client, server })).join().expect("no panic"))
}

struct Load {
    answered: f64,
    refused: f64,
    slowest_hundredth: Duration,
}

fn wrk(pair: &Pair) -> Result<Load> {
    let target = pair.link.server(V4, PORT);
    let report =
        pair.client.exec("wrk", &format!("-t1 -c64 -d{SECONDS}s --latency http://{target}/"))?;
    let word = |label: &str, place| {
        report.lines().find(|line| line.contains(label))?.split_whitespace().nth(place)
    };
    let latency = word("99%", 1).with_context(|| report.clone())?;
    let (number, unit) = latency.split_at(latency.find(char::is_alphabetic).context("no unit")?);
    let unit = match unit {
        "us" => 1e-6,
        "ms" => 1e-3,
        _ => 1.0,
    };
    Ok(Load {
        answered: word("requests in", 0).with_context(|| report.clone())?.parse()?,
        refused: word("Non-2xx", 4).unwrap_or("0").parse()?,
        slowest_hundredth: Duration::from_secs_f64(number.parse::<f64>()? * unit),
    })
}

pub fn refusals(binary: &Path) -> Result<Vec<Figure>> {
    let zone = "limit_req_zone $binary_remote_addr zone=clients:1m rate=1r/m;";
    let rule = "--iface server0 --mode tc --port 8080 --unit requests --rate 1/min --action respond \
                --reply-rate 10000000";
    let cases = [
        ("this limiter, which closes the connection", Some(rule), ""),
        ("nginx's `limit_req`, closing it too", None, "keepalive_timeout 0;"),
        ("nginx's `limit_req`, keeping it open", None, ""),
    ];
    let measure = |(name, rule, closing): (&str, Option<&str>, &str)| {
        on_own_thread(|cpus| {
            let pair = Pair::new()?;
            steer(&pair.client, "client0", cpus.client)?;
            steer(&pair.server, "server0", cpus.server)?;
            cpus::pin(cpus.server)?;
            let limit = if rule.is_none() { "limit_req zone=clients;" } else { "" };
            let _nginx = Nginx::start(&pair.server, zone, &format!("{NO_LOG} {limit} {closing}"))?;
            let _agent = rule.map(|rule| Agent::start(binary, &pair.server, rule)).transpose()?;
            cpus::pin(cpus.client)?;
            let (started, idle_before) = (Instant::now(), idle_time(cpus.server)?);
            let load = wrk(&pair)?;
            let busy = started.elapsed().saturating_sub(idle_time(cpus.server)? - idle_before);
            ensure!(load.answered - load.refused <= 2.0, "{name} refused too little");
            let what = format!("the server's CPU for each, under {name}");
            Ok(Figure::new(what, busy.as_secs_f64() * 1e6 / load.refused, "µs"))
        })
    };
    cases.into_iter().map(measure).collect()
}

/// Makes `cpu` do all the receiving on `iface`, which a veth would leave to the sender.
fn steer(namespace: &Namespace, iface: &str, cpu: usize) -> Result<()> {
    let mask = format!("{:x}{}", 1 << (cpu % 32), ",00000000".repeat(cpu / 32));
    sysfs::write(namespace, iface, "queues/rx-*/rps_cpus", &mask)
}

fn idle_time(cpu: usize) -> Result<Duration> {
    let table = fs::read_to_string("/proc/stat")?;
    let line = table.lines().find_map(|line| line.strip_prefix(&format!("cpu{cpu} ")));
    let hundredths: u64 =
        line.and_then(|line| line.split(' ').nth(3)).context("no idle time")?.parse()?;
    Ok(Duration::from_millis(10 * hundredths))
}

pub fn syn_flood(binary: &Path) -> Result<Vec<Figure>> {
    let rule = "--iface server0 --mode native --port 8080 --unit connections --rate 100";
    let table = "table netdev bench {
        set sources { type ipv4_addr; flags dynamic; }
        chain arrivals {
            type filter hook ingress device server0 priority 0;
            tcp dport 8080 tcp flags & (syn | ack) == syn add @sources { ip saddr limit rate over 100/second burst 100 packets } drop
        }
    }";
    let limiter = |pair: &Pair| Agent::start(binary, &pair.server, rule).map(Some);
    let nftables = |pair: &Pair| pair.server.nft(table).map(|_| None);
    let flood = |rate| Flood { rate, sources: FLOOD_SOURCES, keeps_alive: true };
    let cases: [(&str, Flood, Protect); 4] = [
        ("with no flood", flood(0), &|_| Ok(None)),
        ("unprotected", flood(FLOOD_RATE), &|_| Ok(None)),
        ("under nftables", flood(FLOOD_RATE), &nftables),
        ("under this limiter", flood(FLOOD_RATE), &limiter),
    ];
    polite_client(&cases)
}

/// What wrk gets from nginx in each case.
pub fn polite_client(cases: &[(&str, Flood, Protect)]) -> Result<Vec<Figure>> {
    let mut loads: Vec<_> = cases.iter().map(|_| Vec::new()).collect();
    for _ in 0..TURNS {
        for (loads, &(name, flood, protect)) in loads.iter_mut().zip(cases) {
            loads.push(flooded(flood, protect).with_context(|| name.to_owned())?);
        }
    }
    let figures = cases.iter().zip(loads).flat_map(|((name, ..), loads)| {
        let median_of = |figure: fn(&Load) -> f64| median(loads.iter().map(figure));
        let answered = median_of(|load| load.answered / f64::from(SECONDS));
        let slowest = median_of(|load| load.slowest_hundredth.as_secs_f64() * 1e3);
        [
            Figure::new(format!("a polite client's requests, {name}"), answered, "a second"),
            Figure::new(format!("their 99th percentile, {name}"), slowest, "ms"),
        ]
    });
    Ok(figures.collect())
}

#[derive(Clone, Copy)]
pub struct Flood {
    /// SYNs a second.
    pub rate: u32,
    pub sources: u32,
    /// Otherwise each of the client's requests takes a new connection.
    pub keeps_alive: bool,
}

pub type Protect<'a> = &'a (dyn Fn(&Pair) -> Result<Option<Agent>> + Sync);

const TURNS: u32 = 3;
const FLOOD_RATE: u32 = 300_000;
const FLOOD_SOURCES: u32 = 16;

/// The flood is sent and received on nginx's CPU.
fn flooded(Flood { rate, sources, keeps_alive }: Flood, protect: Protect) -> Result<Load> {
    let load = on_own_thread(|cpus| {
        let pair = Pair::new()?;
        // So that the server can answer the flood, as it could in life.
        pair.server.ip(&format!("route add 11.0.0.0/8 via {}", pair.link.client_ip(V4, 0)))?;
        // The client's frames come through the card too. A card finishes their checksums and cuts them to size.
        let card = Card::feeding(&pair.client, "client0")?;
        pair.client.offload(&card.inlet, "tx off")?;
        pair.server.offload("server0", "gro on")?;
        pair.client.offload("client0", "gro on")?;
        let server = pair.link.server_ip(V4);
        pair.client.ip(&format!(
            "route add {server} dev {0} src {1}\nneighbour add {server} lladdr {2} dev {0} nud permanent",
            card.inlet, pair.link.client_ip(V4, 0), frames::mac_text(frames::SERVER_MAC)
        ))?;
        steer(&pair.client, "client0", cpus.client)?;
        steer(&pair.server, "server0", cpus.server)?;
        cpus::pin(cpus.server)?;
        let closing = if keeps_alive { "" } else { "keepalive_timeout 0;" };
        let (_nginx, _agent) = (Nginx::start(&pair.server, closing, NO_LOG)?, protect(&pair)?);
        let from = |number: u32| {
            SocketAddr::new(traffic::source(V4, number % sources), 1024 + number as u16)
        };
        let syns: Vec<_> = (0..60_000)
            .map(|number| frames::tcp_syn(from(number), pair.link.server(V4, PORT)))
            .collect();
        let sender = PacketSender::open(&pair.client, &card.inlet)?;
        thread::scope(|scope| {
            let flood = scope.spawn(|| {
                cpus::pin(cpus.server)?;
                // Receiving is an interrupt's work, which does not take turns with nginx.
                pair.client.exec("renice", &format!("--priority -20 --pid {}", gettid()))?;
                traffic::paced(&sender, syns.iter().cycle(), rate, SECONDS)
            });
            cpus::pin(cpus.client)?;
            let load = wrk(&pair);
            flood.join().expect("no panic").and(load)
        })
    })?;
    ensure!(load.refused == 0.0, "the polite client was refused");
    Ok(load)
}
