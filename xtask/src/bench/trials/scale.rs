//! How long the commands take when their input is large.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use limiter_testbed::{
    Agent, Family::V4, PacketSender, Pair, Process, Sandbox, Signal, frames, wait_until,
};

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
    // At a stop the agent sums the flood up in its event log, which `events` below needs.
    agent.stop(Signal::SIGTERM)?.success()?;
    let figures = vec![
        Figure::new("ready, with 1,000,000 denied prefixes", start.as_secs_f64(), "s"),
        Figure::new(
            "`replay` of 1,000,000 packets",
            f64::from(MILLION) / replay.as_secs_f64(),
            "a second",
        ),
        Figure::new("`top`, with 1,000,000 refused keys", top.as_secs_f64(), "s"),
        Figure::new("a scrape, with 1,000,000 keys", scrape.as_secs_f64() * 1e3, "ms"),
    ];
    let figures = figures.into_iter().chain(other_forms(&sandbox)?);
    Ok(figures.chain(bans(&sandbox)?).chain([events(&sandbox)?]).collect())
}

/// The same list as others publish it.
fn other_forms(sandbox: &Sandbox) -> Result<Vec<Figure>> {
    let plain = fs::read_to_string(sandbox.host_path("/run/deny.txt"))?;
    let time = |(form, header, line, field): (_, &str, &str, _)| {
        let lines: String =
            plain.lines().map(|prefix| line.replace('@', prefix.trim_end_matches("/32"))).collect();
        fs::write(sandbox.host_path("/run/form"), [header, &lines].concat())?;
        let flags = format!("--iface server0 {RULE} --deny @/run/form{field}");
        let ready = Agent::start_in(sandbox, &flags)?.time_to_ready();
        Ok(Figure::new(format!("the same, as {form}"), ready.as_secs_f64(), "s"))
    };
    let forms = [
        ("ranges in columns", "Start;End;Country\n", "@;@;ZZ\n", ""),
        ("`ipset save`", "create bad hash:net\n", "add bad @ timeout 300\n", ""),
        ("CSV", "seen,ip\n", "\"2026-03-01 14:03\",\"@\"\n", "#ip"),
        ("JSON lines", "", "{\"cidr\":\"@\",\"id\":\"X1\"}\n", "#cidr"),
    ];
    forms.into_iter().map(time).collect()
}

fn bans(sandbox: &Sandbox) -> Result<[Figure; 4]> {
    let mut ban = sandbox.command("ban - --state-dir /var/lib/limiter");
    ban.stdin(File::open(sandbox.host_path("/run/deny.txt"))?);
    Process::spawn(ban)?.wait()?.success()?;
    let offline = peak_megabytes(sandbox, "list --json --state-dir /var/lib/limiter")?;
    let agent = Agent::start_in(sandbox, &format!("--iface server0 {RULE}"))?;
    let online = peak_megabytes(sandbox, "list --json")?;
    Ok([
        Figure::new("ready, with 1,000,000 bans", agent.time_to_ready().as_secs_f64(), "s"),
        Figure::new("the agent then, resident", agent.resident_bytes()? as f64 / 1e6, "MB"),
        Figure::new("`list` of them, peak", online, "MB"),
        Figure::new("the same with no agent", offline, "MB"),
    ])
}

/// Of a command that lists all the bans.
fn peak_megabytes(sandbox: &Sandbox, command: &str) -> Result<f64> {
    let (mut process, mut peak) = (Process::spawn(sandbox.command(command))?, 0);
    wait_until("the list to end", || {
        peak = process.peak_resident_bytes().unwrap_or(peak);
        Ok(!process.is_running()?)
    })?;
    let listed = process.wait()?.success()?.matches("prefix").count();
    ensure!(listed == MILLION as usize, "it listed {listed} bans");
    Ok(peak as f64 / 1e6)
}

/// Fills the default budget with copies of what the agents have written.
fn events(sandbox: &Sandbox) -> Result<Figure> {
    let path = sandbox.host_path("/var/lib/limiter/events/refusals-00000001.jsonl");
    let written = fs::read_to_string(&path)?;
    fs::write(path, written.repeat((32 << 20) / written.len()))?;
    let took = time(|| sandbox.run("events --state-dir /var/lib/limiter")?.success())?;
    Ok(Figure::new("`events`, showing all of 32 MiB", took.as_secs_f64(), "s"))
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
