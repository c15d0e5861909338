//! What each mode that needs nothing of the driver does to bulk TCP, on a port that no rule names.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use limiter_testbed::{Agent, Family::V4, Listener, Pair};

use super::Figure;
use crate::bench::{measure::median, rows::PORT};

const TURNS: u32 = 9;
const BYTES: usize = 1 << 27;

pub fn bulk_tcp(binary: &Path) -> Result<Vec<Figure>> {
    let modes = [None, Some("tc"), Some("generic"), Some("auto")];
    let connect = |mode: Option<&str>| {
        let pair = Pair::new()?;
        // The receiver gets packets of the wire's size, and merges them as a card's driver does.
        pair.server.offload("server0", "tso off")?;
        pair.client.offload("client0", "gro on")?;
        let flags = |mode| format!("--iface client0 --mode {mode} --port 9 --rate 10");
        let agent =
            mode.map(|mode| Agent::start(binary, &pair.client, &flags(mode))).transpose()?;
        let (from, to) = (pair.link.client_ip(V4, 0), pair.link.server(V4, PORT));
        let connection = Listener::bind(&pair.server, PORT)?.connect(&pair.client, from, to)?;
        anyhow::Ok((connection, agent, pair))
    };
    let cases = modes.into_iter().map(connect).collect::<Result<Vec<_>>>()?;
    let mut speeds = modes.map(|_| Vec::new());
    for _ in 0..TURNS {
        for ((connection, ..), speeds) in cases.iter().zip(&mut speeds) {
            let started = Instant::now();
            connection.download(BYTES)?;
            speeds.push(BYTES as f64 * 8e-9 / started.elapsed().as_secs_f64());
        }
    }
    let mut figures = Vec::new();
    for ((mode, speeds), (_, agent, _)) in modes.into_iter().zip(speeds).zip(&cases) {
        let name = mode.map_or("with no limiter".to_owned(), |mode| format!("in `{mode}` mode"));
        figures.push(Figure::new(format!("received {name}"), median(speeds), "Gbit/s"));
        if let Some(agent) = agent {
            let frames = agent.metric("limiter_seen_packets_total")?;
            ensure!(frames > 0, "the limiter saw none of it");
        }
    }
    Ok(figures)
}
