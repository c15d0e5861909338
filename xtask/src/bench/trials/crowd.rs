//! A crowd against a total cap: who is served, and what a packet costs, beside the same cap in nftables.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use limiter_testbed::xdp::{Mode, Program};
use limiter_testbed::{Agent, Family::V4, UdpSink};

use super::Figure;
use crate::bench::measure::median_difference;
use crate::bench::rig::Rig;
use crate::bench::rows::{PORT, REFUSED, Row, Sources};
use crate::bench::subject::load_nft_table;
use crate::bench::{batch, order, traffic};

const CAP: u32 = 200;
const BOTS: u32 = 2000;
const REGULARS: u32 = 50;
/// In each, 20 bots and one regular send a packet.
const TICKS: u32 = 500;
const TICK: Duration = Duration::from_millis(10);
const ROUNDS: u32 = 40;
const CROWD: Row = Row { sources: Sources::Known(BOTS), ..REFUSED };

fn load_rule(rig: &Rig, rule: &str) -> Result<()> {
    let iface = rig.interfaces()[0];
    let chain = format!("type filter hook ingress device {iface} priority 0;\n{rule}");
    load_nft_table(
        &rig.server,
        &format!("table netdev bench {{\nchain arrivals {{\n{chain}\n}}\n}}\n"),
    )
}

pub fn run(binary: &Path) -> Result<Vec<Figure>> {
    let rigs = (0..4).map(|_| Rig::new(&CROWD)).collect::<Result<Vec<_>>>()?;
    let [limiter, nftables, bare_xdp, bare_nftables] = &rigs[..] else {
        unreachable!("there are four")
    };
    let rule = format!("--port {PORT} --key all --rate {CAP} --prefer regulars --regular-after 1s");
    let _agent = Agent::start(
        binary,
        &limiter.server,
        &format!("--iface {} --mode native {rule}", limiter.interfaces()[0]),
    )?;
    load_rule(
        nftables,
        &format!("udp dport {PORT} limit rate over {CAP}/second burst {CAP} packets counter drop"),
    )?;
    let _drop =
        Program::drop_all()?.attach(&bare_xdp.server, bare_xdp.interfaces()[0], Mode::Native)?;
    load_rule(bare_nftables, "counter drop")?;

    let served = [share_served(limiter)?, share_served(nftables)?];
    let mut times = vec![Vec::new(); rigs.len()];
    for round in 0..ROUNDS {
        let frames = traffic::turn(&CROWD, limiter.link(), round);
        for index in order::rotating(rigs.len(), 1, round) {
            times[index].push(batch::time_turn(&rigs[index].queues, &frames)?);
        }
    }
    let names = ["`prefer = \"regulars\"`", "an nftables total cap"];
    let figures = (0..2).flat_map(|index| {
        let cost = median_difference(&times[index], &times[index + 2]);
        [
            Figure::new(
                format!("regulars' packets served, under {}", names[index]),
                served[index],
                "%",
            ),
            Figure::new(format!("a bot's packet, under {}", names[index]), cost, "ns"),
        ]
    });
    Ok(figures.collect())
}

/// The regulars visit twice. Then the bots offer ten times the cap for 5 s, and the regulars half of it.
fn share_served(rig: &Rig) -> Result<f64> {
    let send = |sources: &mut [u32]| {
        fastrand::shuffle(sources);
        batch::deliver(
            &rig.queues[0],
            &traffic::frames(&CROWD, rig.link(), sources.iter().copied()),
        )
    };
    let regulars = BOTS..BOTS + REGULARS;
    rig.server.ip(&format!("route add default dev {}", rig.interfaces()[0]))?;
    for _ in 0..2 {
        send(&mut Vec::from_iter(regulars.clone()))?;
        sleep(Duration::from_millis(1200));
    }
    let (mut sink, started) = (UdpSink::bind(&rig.server, PORT)?, Instant::now());
    for tick in 0..TICKS {
        let bots = (0..20).map(|bot| (tick * 20 + bot) % BOTS);
        send(&mut Vec::from_iter(bots.chain([BOTS + tick % REGULARS])))?;
        sleep((TICK * (tick + 1)).saturating_sub(started.elapsed()));
    }
    let served =
        regulars.map(|number| sink.count_from(traffic::source(V4, number))).sum::<Result<u64>>()?;
    Ok(100.0 * served as f64 / f64::from(TICKS))
}
