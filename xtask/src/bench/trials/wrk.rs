//! wrk as the client of nginx, each on a CPU of its own.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use limiter_testbed::{Family::V4, Pair, cpus};

use crate::bench::rows::PORT;

pub const SECONDS: u32 = 3;
pub const NO_LOG: &str = "access_log off;";

/// The client's CPU and the server's. A process inherits the CPU of the thread that starts it.
#[derive(Clone, Copy)]
pub struct Cpus {
    pub client: usize,
    pub server: usize,
}

pub fn on_own_thread<T: Send>(work: impl FnOnce(Cpus) -> Result<T> + Send) -> Result<T> {
    let [client, .., server] = cpus::available()?[..] else { anyhow::bail!("this needs two CPUs") };
    thread::scope(|scope| scope.spawn(|| work(Cpus { client, server })).join().expect("no panic"))
}

pub struct Load {
    pub answered: f64,
    pub refused: f64,
    pub slowest_hundredth: Duration,
}

pub fn wrk(pair: &Pair) -> Result<Load> {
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
