//! What it costs the server to refuse an HTTP request.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use limiter_testbed::{Agent, Namespace, Nginx, Pair, cpus};

use super::Figure;
use super::wrk::{NO_LOG, on_own_thread, wrk};
use crate::bench::sysfs;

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
