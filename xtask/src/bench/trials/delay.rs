//! How punctually a leaky bucket releases packets, and how many it can carry.

use std::net::{Ipv6Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use limiter_testbed::{Agent, Family::V4, PATIENCE, PacketSender, Pair, UdpSink, frames};

use super::Figure;
use crate::bench::{rows::PORT, traffic};

const RULE: &str = "--iface server0 --mode native --port 8080 --algorithm leaky-bucket";

pub fn run(binary: &Path) -> Result<Vec<Figure>> {
    Ok([punctuality(binary)?].into_iter().chain(throughput(binary)?).collect())
}

fn punctuality(binary: &Path) -> Result<Figure> {
    let pair = Pair::new()?;
    let receiver = pair.server.run(|| Ok(UdpSocket::bind((Ipv6Addr::UNSPECIFIED, PORT))?))?;
    receiver.set_read_timeout(Some(PATIENCE))?;
    let _agent = Agent::start(binary, &pair.server, &format!("{RULE} --rate 10 --burst 11"))?;
    let mut latest = Duration::ZERO;
    for client in 0..3 {
        let sender =
            pair.client.run(|| Ok(UdpSocket::bind((pair.link.client_ip(V4, client), 0))?))?;
        let started = Instant::now();
        (0..25).try_for_each(|_| sender.send_to(b"now", pair.link.server(V4, PORT)).map(drop))?;
        for place in 0..11 {
            receiver.recv(&mut [0])?;
            latest = latest.max(started.elapsed().abs_diff(Duration::from_millis(100 * place)));
        }
    }
    let what = "the latest of 33 packets, at `--rate 10 --burst 11`";
    Ok(Figure::new(what, latest.as_secs_f64() * 1e3, "ms"))
}

/// Each key sends at its rate from a few packets ahead, so every packet waits.
fn throughput(binary: &Path) -> Result<Vec<Figure>> {
    const KEYS: u32 = 10_000;
    const RATE: u32 = 11;
    const AHEAD: u32 = 3;
    const SECONDS: u32 = 5;
    let pair = Pair::new()?;
    let mut sink = UdpSink::bind(&pair.server, PORT)?;
    let agent = Agent::start(binary, &pair.server, &format!("{RULE} --rate {RATE} --burst 20"))?;
    let from = |number| SocketAddr::new(traffic::source(V4, number), 40_000);
    let to = pair.link.server(V4, PORT);
    let frames: Vec<_> = (0..KEYS).map(|number| frames::udp(from(number), to, &[0; 22])).collect();
    let sender = PacketSender::open(&pair.client, "client0")?;

    let (started, cpu_before) = (Instant::now(), agent.cpu_time()?);
    let turns = AHEAD + RATE * SECONDS;
    thread::scope(|scope| {
        let sending = scope.spawn(|| {
            (0..AHEAD).try_for_each(|_| sender.send(&frames))?;
            traffic::paced(|batch| sender.send(batch), frames.iter().cycle(), KEYS * RATE, SECONDS)
        });
        while !sending.is_finished() {
            sink.count()?;
            sleep(Duration::from_millis(10));
        }
        sending.join().expect("sending does not panic")
    })?;
    let elapsed = started.elapsed();
    sleep(Duration::from_secs(1));
    let lost = u64::from(KEYS * turns) - sink.count()?;
    let delivered = agent.packets("default", "delayed")? - lost;
    Ok(vec![
        Figure::new(
            "delayed and delivered, over 10,000 keys",
            delivered as f64 / elapsed.as_secs_f64(),
            "a second",
        ),
        Figure::new("lost or refused meanwhile", lost as f64, "packets"),
        Figure::new(
            "the agent's CPU meanwhile, with the delivery to the socket",
            (agent.cpu_time()? - cpu_before).div_duration_f64(elapsed),
            "cores",
        ),
    ])
}
