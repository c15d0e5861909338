//! How long the commands take when their input is large.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use limiter_testbed::{Agent, Family::V4, PacketSender, Pair, Sandbox, frames};

use super::Figure;
use crate::bench::{rows::PORT, traffic};

const RULE: &str = "--port 8080 --rate 1/hour";
const MILLION: u32 = 1_000_000;

pub fn run(binary: &Path) -> Result<Vec<Figure>> {
    let pair = Pair::new()?;
    let sandbox = Sandbox::new(binary, &pair.server)?;
    let from = |number| SocketAddr::new(traffic::source(V4, number), 40_000);
    let to = pair.link.server(V4, PORT);
    let frames: Vec<_> = (0..MILLION).map(|key| frames::udp(from(key), to, &[0; 22])).collect();

    fs::write(sandbox.host_path("/run/deny.txt"), traffic::deny_list(V4, MILLION))?;
    let flags = format!("--iface server0 {RULE} --deny @/run/deny.txt");
    let start = Agent::start_in(&sandbox, &flags)?.time_to_ready();

    fs::write(sandbox.host_path("/run/flood.pcap"), capture(&frames[..10_000], MILLION))?;
    let replay = time(|| sandbox.run(&format!("replay /run/flood.pcap {RULE}"))?.success())?;

    let agent = Agent::start_in(&sandbox, &format!("--iface server0 {RULE} --max-keys 1048576"))?;
    let sender = PacketSender::open(&pair.client, "client0")?;
    (0..2).try_for_each(|_| sender.send(&frames))?;
    let top = time(|| sandbox.run("top --json")?.success())?;
    let scrape = time(|| agent.metrics())?;
    Ok(vec![
        Figure::new("ready, with 1,000,000 denied prefixes", start.as_secs_f64(), "s"),
        Figure::new(
            "`replay` of 1,000,000 packets",
            f64::from(MILLION) / replay.as_secs_f64(),
            "a second",
        ),
        Figure::new("`top`, with 1,000,000 refused keys", top.as_secs_f64(), "s"),
        Figure::new("a scrape, with 1,000,000 keys", scrape.as_secs_f64() * 1e3, "ms"),
    ])
}

fn time(work: impl FnOnce() -> Result<String>) -> Result<Duration> {
    let started = Instant::now();
    work().map(|_| started.elapsed())
}

/// A pcap file of Ethernet frames, a microsecond apart.
fn capture(frames: &[Vec<u8>], count: u32) -> Vec<u8> {
    let words =
        |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let mut file = words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1]);
    for (microsecond, frame) in (0..count).zip(frames.iter().cycle()) {
        file.extend(words(&[1, microsecond, frame.len() as u32, frame.len() as u32]));
        file.extend(frame);
    }
    file
}
