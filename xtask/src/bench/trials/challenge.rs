//! SYN cookies here, in nftables' `synproxy`, and in the kernel's own TCP.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use limiter_testbed::xdp::{Mode, Program};
use limiter_testbed::{Agent, Family::V4, Listener, Namespace, Pair, frames};

use super::polite::{Flood, Protect, polite_client};
use super::{Figure, FiguresOfBuilds};
use crate::bench::batch::{self, TURN};
use crate::bench::measure::{median, median_difference};
use crate::bench::rig::Rig;
use crate::bench::rows::{PORT, REFUSED, Row};
use crate::bench::{order, traffic};

const RULE: &str = "--port 8080 --unit connections --rate 1000000";
const ROUNDS: u32 = 40;

fn limiter(binary: &Path, server: &Namespace, iface: &str, flags: &str) -> Result<Agent> {
    Agent::start(binary, server, &format!("--iface {iface} {RULE} {flags}"))
}

fn synproxy(server: &Namespace) -> Result<()> {
    server.nft(&format!(
        "add table ip bench
         add chain ip bench raw {{ type filter hook prerouting priority raw; }}
         add chain ip bench input {{ type filter hook input priority 0; }}
         add rule ip bench raw tcp dport {PORT} tcp flags & (syn | ack) == syn notrack
         add rule ip bench input tcp dport {PORT} ct state invalid,untracked counter \
             synproxy mss 1460 wscale 7 timestamp sack-perm
         add rule ip bench input ct state invalid drop"
    ))?;
    server.sysctl("net/netfilter/nf_conntrack_tcp_loose", "0")
}

fn kernel_cookies(server: &Namespace) -> Result<()> {
    server.sysctl("net/ipv4/tcp_syncookies", "2")
}

/// From receiving it to sending the cookie, by the batch method, with frames as from a card, and above a bare drop.
pub fn forged_syn(builds: &[&Path]) -> Result<FiguresOfBuilds> {
    let row = Row { as_from_card: true, ..REFUSED };
    let rigs = (0..builds.len() + 3).map(|_| Rig::new(&row)).collect::<Result<Vec<_>>>()?;
    let mut attachments = Vec::new();
    for rig in &rigs {
        rig.server.ip(&format!("route add 11.0.0.0/8 via {}", rig.link().client_ip(V4, 0)))?;
        attachments.push(Program::drop_all()?.attach(&rig.client, "client0", Mode::Native)?);
    }
    let [ours @ .., bare, nftables, kernel] = &rigs[..] else { unreachable!("three were added") };
    attachments.push(Program::drop_all()?.attach(
        &bare.server,
        bare.interfaces()[0],
        Mode::Native,
    )?);
    let start = |(binary, rig): (&&Path, &Rig)| {
        limiter(binary, &rig.server, rig.interfaces()[0], "--mode native --challenge always")
    };
    let agents = builds.iter().zip(ours).map(start).collect::<Result<Vec<_>>>()?;
    synproxy(&nftables.server)?;
    kernel_cookies(&kernel.server)?;
    let _listener = Listener::bind(&kernel.server, PORT)?;

    let mut times = vec![Vec::new(); rigs.len()];
    for round in 0..ROUNDS {
        let sources =
            (0..TURN as u32).map(|number| traffic::source(V4, round * TURN as u32 + number));
        let syn = |source| {
            frames::linux_syn(SocketAddr::new(source, 40000), bare.link().server(V4, PORT))
        };
        let syns = [sources.map(syn).collect()];
        for index in order::rotating(rigs.len(), builds.len(), round) {
            times[index].push(batch::time_turn(&rigs[index].queues, &syns)?);
        }
    }
    let sent = u64::from(ROUNDS) * TURN as u64;
    let mut answered = vec![
        nftables.server.counter("IpOutRequests")?,
        kernel.server.counter("TcpExtSyncookiesSent")?,
    ];
    for agent in &agents {
        answered.push(agent.packets("default", "challenged")?);
    }
    ensure!(answered.iter().all(|&count| count >= sent), "{sent} SYNs got {answered:?} cookies");

    let [ours @ .., bare, nftables, kernel] = &times[..] else { unreachable!("as for the rigs") };
    let [nftables, kernel] = [nftables, kernel].map(|times| median_difference(times, bare));
    let figures = |ours: f64| {
        vec![
            Figure::new("this limiter", ours, "ns"),
            Figure::new("nftables `synproxy`", nftables, "ns"),
            Figure::new("the kernel's own cookies", kernel, "ns"),
            Figure::new(
                "against the cheaper of those",
                nftables.min(kernel) / ours,
                "times cheaper",
            ),
        ]
    };
    Ok(ours.iter().map(|times| figures(median_difference(times, bare))).collect())
}

pub fn throughput(binary: &Path) -> Result<Vec<Figure>> {
    const TURNS: u32 = 9;
    let mut figures = Vec::new();
    for (size, offloads, bytes) in
        [("64 KiB frames", "tso on", 1 << 30), ("1,500-byte packets", "tso off", 1 << 27)]
    {
        let connect = |flags| {
            let pair = Pair::new()?;
            pair.server.offload("server0", offloads)?;
            let agent = limiter(binary, &pair.server, "server0", flags)?;
            let (from, to) = (pair.link.client_ip(V4, 0), pair.link.server(V4, PORT));
            let connection = Listener::bind(&pair.server, PORT)?.connect(&pair.client, from, to)?;
            anyhow::Ok((connection, agent, pair))
        };
        let cases = [connect("--mode tc")?, connect("--mode tc --challenge always")?];
        let mut speeds = [Vec::new(), Vec::new()];
        for _ in 0..TURNS {
            for ((connection, ..), speeds) in cases.iter().zip(&mut speeds) {
                let started = Instant::now();
                connection.download(bytes)?;
                speeds.push(bytes as f64 * 8e-9 / started.elapsed().as_secs_f64());
            }
        }
        for (name, speeds) in ["not challenged", "spliced"].into_iter().zip(speeds) {
            figures.push(Figure::new(
                format!("a download in {size}, {name}"),
                median(speeds),
                "Gbit/s",
            ));
        }
    }
    Ok(figures)
}

pub fn forged_flood(binary: &Path) -> Result<Vec<Figure>> {
    let ours = |pair: &Pair| {
        limiter(binary, &pair.server, "server0", "--mode native --challenge always").map(Some)
    };
    let nftables = |pair: &Pair| synproxy(&pair.server).map(|()| None);
    let kernel = |pair: &Pair| kernel_cookies(&pair.server).map(|()| None);
    let flood = |rate| Flood { rate, sources: 60_000, keeps_alive: false };
    let cases: [(&str, Flood, Protect); 4] = [
        ("with no flood and no cookies", flood(0), &|_| Ok(None)),
        ("under the kernel's own cookies", flood(100_000), &kernel),
        ("under nftables `synproxy`", flood(100_000), &nftables),
        ("under this limiter", flood(100_000), &ours),
    ];
    polite_client(&cases)
}
