//! `max_open`, beside nftables' `ct count`.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use limiter_testbed::xdp::{Mode, Program};
use limiter_testbed::{Agent, Connection, Family::V4, Listener, frames, raise_descriptor_limit};

use super::{Figure, FiguresOfBuilds};
use crate::bench::batch::{self, TURN};
use crate::bench::measure::median_difference;
use crate::bench::order;
use crate::bench::rig::Rig;
use crate::bench::rows::{PORT, REFUSED};

const ROUNDS: u32 = 40;
const SENT: u64 = ROUNDS as u64 * TURN as u64;

pub fn run(builds: &[&Path]) -> Result<FiguresOfBuilds> {
    raise_descriptor_limit()?;
    let (small, large) = (at_cap(builds, 10)?, at_cap(builds, 1000)?);
    let both = |(small, large): (Vec<_>, Vec<_>)| small.into_iter().chain(large).collect();
    Ok(small.into_iter().zip(large).map(both).collect())
}

fn at_cap(builds: &[&Path], cap: usize) -> Result<FiguresOfBuilds> {
    let rigs = (0..builds.len() + 3).map(|_| Rig::new(&REFUSED)).collect::<Result<Vec<_>>>()?;
    let [ours @ .., bare, theirs, untracked] = &rigs[..] else { unreachable!("three were added") };
    let start = |(binary, rig): (&&Path, &Rig)| {
        let iface = rig.interfaces()[0];
        let flags = format!("--iface {iface} --mode native --port {PORT} --max-open {cap}");
        Agent::start(binary, &rig.server, &flags)
    };
    let agents = builds.iter().zip(ours).map(start).collect::<Result<Vec<_>>>()?;
    let ensure_only_syns_were_refused = || {
        let ours = agents.iter().map(|agent| agent.packets("default", "dropped"));
        let counted = ours.chain([dropped(theirs, "over")]).collect::<Result<Vec<_>>>()?;
        ensure!(counted.iter().all(|&count| count == SENT), "{counted:?} refusals of {SENT} SYNs");
        Ok(())
    };
    let rule = format!("ct state new add @holders {{ ip saddr ct count over {cap} }} counter drop");
    filter(theirs, &rule)?;
    filter(untracked, "tcp flags & syn != 0 counter drop")?;
    let ours_held = ours.iter().map(|rig| fill(rig, cap)).collect::<Result<Vec<_>>>()?;
    let theirs_held = fill(theirs, cap)?;
    // The frames' numbers are made up, and a card would have checked their sums.
    theirs.server.sysctl("net/netfilter/nf_conntrack_tcp_be_liberal", "1")?;
    theirs.server.sysctl("net/netfilter/nf_conntrack_checksum", "0")?;

    let (client, server) = (bare.link().client_ip(V4, 0), bare.link().server(V4, PORT));
    let syn = |number| frames::linux_syn(SocketAddr::new(client, 1024 + number as u16), server);
    let syns = Vec::from_iter((0..TURN).map(syn));
    let dropping = Program::drop_all()?.attach(&bare.server, bare.interfaces()[0], Mode::Native)?;
    let refused = compare(&rigs, &vec![syns; rigs.len()])?;
    ensure_only_syns_were_refused()?;

    drop(dropping);
    let _passing = Program::pass_all()?.attach(&bare.server, bare.interfaces()[0], Mode::Native)?;
    for rig in ours.iter().chain([bare]) {
        rig.server.ip(&format!("link set {} address 02:00:00:00:00:ff", rig.interfaces()[0]))?;
    }
    for rig in [theirs, untracked] {
        rig.server.nft("add rule ip bench cap meta l4proto tcp counter drop")?;
    }
    // Each baseline gets the frames of the subject before it.
    let held = ours_held.iter().chain(ours_held.last()).chain([&theirs_held; 2]);
    let established = compare(&rigs, &held.map(segments).collect::<Result<Vec<_>>>()?)?;
    ensure_only_syns_were_refused().context("an established packet was refused")?;
    for agent in &agents {
        let open = agent.metric(r#"limiter_open_connections{rule="default"}"#)?;
        ensure!(open == cap as u64, "the agent counts {open} connections of {cap}");
    }
    ensure!(dropped(theirs, "l4proto")? >= SENT, "conntrack did not pass every packet");

    let cases = [("a refused SYN", refused), ("an established packet", established)];
    let figures = |build: usize| {
        let of_case = |(what, added): &(&str, Added)| {
            let name = |subject| format!("{what}, at a cap of {cap}: {subject}");
            [
                Figure::new(name("this limiter"), added.builds[build], "ns"),
                Figure::new(name("`ct count`"), added.ct_count, "ns"),
            ]
        };
        cases.iter().flat_map(of_case).collect()
    };
    Ok((0..builds.len()).map(figures).collect())
}

/// Just after conntrack, which is the earliest that `ct count` can be.
fn filter(rig: &Rig, rule: &str) -> Result<()> {
    rig.server.nft(&format!(
        "add table ip bench
         add set ip bench holders {{ type ipv4_addr; size 65535; flags dynamic; }}
         add chain ip bench cap {{ type filter hook prerouting priority mangle; }}
         add rule ip bench cap tcp dport {PORT} {rule}"
    ))?;
    Ok(())
}

/// By the rule that has `word` in it.
fn dropped(rig: &Rig, word: &str) -> Result<u64> {
    let chain = rig.server.nft("list chain ip bench cap")?;
    let rule = chain.lines().find(|rule| rule.contains(word)).context(chain.clone())?;
    let count = rule.split_whitespace().skip_while(|&word| word != "packets").nth(1);
    Ok(count.context("it has no counter")?.parse()?)
}

fn fill(rig: &Rig, cap: usize) -> Result<(Listener, Vec<Connection>)> {
    let (listener, link) = (Listener::bind(&rig.server, PORT)?, rig.link());
    let connect = |_| listener.connect(&rig.client, link.client_ip(V4, 0), link.server(V4, PORT));
    let held = (0..cap).map(connect).collect::<Result<_>>()?;
    Ok((listener, held))
}

/// A turn of them, in which the connections take turns.
fn segments((_, held): &(Listener, Vec<Connection>)) -> Result<Vec<Vec<u8>>> {
    let segment = |Connection { client, .. }: &Connection| {
        Ok(frames::tcp(client.local_addr()?, client.peer_addr()?, &[]))
    };
    held.iter().cycle().take(TURN).map(segment).collect()
}

/// The nanoseconds that each subject adds to its baseline.
struct Added {
    builds: Vec<f64>,
    ct_count: f64,
}

/// Times each rig on its own turn of `frames`. The rigs are the builds', their baseline, that of
/// `ct count`, and its baseline.
fn compare(rigs: &[Rig], frames: &[Vec<Vec<u8>>]) -> Result<Added> {
    let mut times = vec![Vec::new(); rigs.len()];
    for round in 0..ROUNDS {
        for index in order::rotating(rigs.len(), rigs.len() - 3, round) {
            times[index].push(batch::time_turn(&rigs[index].queues, &frames[index..=index])?);
        }
    }
    let [ours @ .., bare, theirs, untracked] = &times[..] else { unreachable!("as for the rigs") };
    Ok(Added {
        builds: ours.iter().map(|times| median_difference(times, bare)).collect(),
        ct_count: median_difference(theirs, untracked),
    })
}
