//! `cargo xtask demo --crowd`: a total cap under attack, without `prefer` and with it.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use limiter_testbed::{Agent, Family::V4, PacketSender, Pair, UdpSink, frames};

use super::Options;

const PORT: u16 = 8080;
const REGULARS: u16 = 50;
const BOTS: u16 = 2000;
/// In each, 20 bots and one regular send a packet.
const TICKS: u16 = 500;
const TICK: Duration = Duration::from_millis(10);

fn address(number: u16) -> IpAddr {
    let [high, low] = number.to_be_bytes();
    [10, 0, 100 + high, low].into()
}

pub fn run(binary: &Path, options: &Options) -> Result<()> {
    println!(
        "{REGULARS} regular clients send 100 packets a second in all, and {BOTS} bots send one a second each.\n"
    );
    attack(binary, options, "")?;
    let served = attack(binary, options, " --prefer regulars --regular-after 1s")?;
    ensure!(served * 100 >= u64::from(TICKS) * 99, "the regulars lost packets");
    Ok(())
}

/// Returns how many of the regulars' packets arrive.
fn attack(binary: &Path, options: &Options, prefer: &str) -> Result<u64> {
    let Pair { client, server, link } = Pair::new()?;
    let args =
        options.add_to(format!("--iface server0 --port {PORT} --key all --rate 200{prefer}"));
    println!("$ limiter-agent {args}");
    let (_agent, sender) =
        (Agent::start(binary, &server, &args)?, PacketSender::open(&client, "client0")?);
    let frame =
        |number| frames::udp(SocketAddr::new(address(number), 9), link.server(V4, PORT), b"hello");
    // The regulars visit twice before the attack.
    for _ in 0..2 {
        sender.send(&Vec::from_iter((0..REGULARS).map(frame)))?;
        sleep(Duration::from_millis(1200));
    }
    let (mut sink, started) = (UdpSink::bind(&server, PORT)?, Instant::now());
    for tick in 0..TICKS {
        let bots = (0..20).map(|bot| REGULARS + (tick * 20 + bot) % BOTS);
        let mut batch = Vec::from_iter(bots.chain([tick % REGULARS]).map(frame));
        fastrand::shuffle(&mut batch);
        sender.send(&batch)?;
        sleep((TICK * u32::from(tick + 1)).saturating_sub(started.elapsed()));
    }
    let served =
        (0..REGULARS).map(|number| sink.count_from(address(number))).sum::<Result<u64>>()?;
    let (others, offered) = (sink.count()? - served, 20 * TICKS);
    println!(
        "The regulars got {served} of {TICKS} packets through, and the bots {others} of {offered}.\n"
    );
    Ok(served)
}
