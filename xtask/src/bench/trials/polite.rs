//! What a polite client gets from nginx during a SYN flood.

use std::net::SocketAddr;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, ensure};
use limiter_testbed::{Agent, Family::V4, Nginx, Pair, cpus, frames};

use super::Figure;
use super::wire::Wire;
use super::wrk::{Load, NO_LOG, SECONDS, on_own_thread, wrk};
use crate::bench::{measure::median, rows::PORT, traffic};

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

/// The flood is received on nginx's CPU.
fn flooded(Flood { rate, sources, keeps_alive }: Flood, protect: Protect) -> Result<Load> {
    let load = on_own_thread(|cpus| {
        let wire = Wire::new()?;
        let pair = &wire.pair;
        // So that the server can answer the flood, as it could in life.
        pair.server.ip(&format!("route add 11.0.0.0/8 via {}", pair.link.client_ip(V4, 0)))?;
        cpus::pin(cpus.server)?;
        let closing = if keeps_alive { "" } else { "keepalive_timeout 0;" };
        let (_nginx, _agent) = (Nginx::start(&pair.server, closing, NO_LOG)?, protect(pair)?);
        let from = |number: u32| {
            SocketAddr::new(traffic::source(V4, number % sources), 1024 + number as u16)
        };
        let syns: Vec<_> = (0..60_000)
            .map(|number| frames::tcp_syn(from(number), pair.link.server(V4, PORT)))
            .collect();
        let deliver =
            |syns: &[Vec<u8>]| syns.iter().try_for_each(|syn| wire.server_card.deliver(syn));
        wire.carrying(cpus, || {
            thread::scope(|scope| {
                let flood = scope.spawn(|| {
                    wire.act_as_interrupt(cpus.server)?;
                    traffic::paced(deliver, syns.iter().cycle(), rate, SECONDS)
                });
                cpus::pin(cpus.client)?;
                let load = wrk(pair);
                flood.join().expect("no panic").and(load)
            })
        })
    })?;
    ensure!(load.refused == 0.0, "the polite client was refused");
    Ok(load)
}
