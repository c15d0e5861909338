//! `cargo xtask demo --cluster`: three nodes share one limit, lose their Redis, and get it back.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use limiter_testbed::{Fleet, Redis};

use super::Options;

const NODES: usize = 3;
const RATE: u64 = 100;
const POLITE_RATE: u32 = 30;
const ABUSIVE_RATE: u32 = 1500;
const SECONDS: u32 = 12;
const REDIS_DIES_AFTER: u32 = 4;
const REDIS_RETURNS_AFTER: u32 = 8;
const POLITE: u8 = 1;
const ABUSER: u8 = 2;

pub fn run(binary: &Path, options: &Options) -> Result<()> {
    let mut fleet = Fleet::new(binary, NODES as u8)?;
    let mut redis = Redis::start(&fleet.hub, "")?;
    let flags =
        format!("--port {} --rate {RATE} --cluster --redis redis://{}", Fleet::PORT, Fleet::HUB);
    let flags = options.add_to(flags);
    println!("Made a Redis and {NODES} nodes, each in a namespace. On each node:\n");
    println!("$ limiter-agent --iface server0 {flags}");
    let agents = fleet.start_all(&flags)?;
    println!("{}", agents[0].log()?);

    println!("A polite client and an abuser both spread their packets over the nodes.\n");
    println!("second   polite: sent  arrived   abuser: sent  arrived");
    let (polite, abuser) = (fleet.client(POLITE)?, fleet.client(ABUSER)?);
    let (mut due, mut so_far, mut abusive_by_second) = (Instant::now(), (0, 0), Vec::new());
    for second in 1..=SECONDS {
        for tick in 0..ABUSIVE_RATE {
            // The polite client's turns are not a multiple of the nodes apart, so it meets them all.
            let node = fleet.address_of(tick as usize % NODES);
            abuser.send_to(b"more", node)?;
            if tick % (ABUSIVE_RATE / POLITE_RATE) == 0 {
                polite.send_to(b"please", node)?;
            }
            due += Duration::from_secs(1) / ABUSIVE_RATE;
            sleep(due.saturating_duration_since(Instant::now()));
        }
        let totals = (fleet.arrived(POLITE)?, fleet.arrived(ABUSER)?);
        let (polite, abusive) = (totals.0 - so_far.0, totals.1 - so_far.1);
        println!("{second:>6} {POLITE_RATE:>14} {polite:>8} {ABUSIVE_RATE:>14} {abusive:>8}");
        so_far = totals;
        abusive_by_second.push(abusive);
        if second == REDIS_DIES_AFTER {
            redis.kill()?;
            println!("         Redis is killed, so each node limits on its own");
        } else if second == REDIS_RETURNS_AFTER {
            redis.revive()?;
            println!("         Redis is back, empty");
        }
    }

    let shared: u64 = abusive_by_second[1..REDIS_DIES_AFTER as usize].iter().sum();
    let shared = shared / u64::from(REDIS_DIES_AFTER - 1);
    ensure!(so_far.0 == u64::from(SECONDS * POLITE_RATE), "the polite client lost packets");
    ensure!(shared.abs_diff(RATE) <= RATE / 10, "the abuser got {shared} a second, not {RATE}");
    println!(
        "\nThe polite client lost nothing. With Redis, the abuser got its burst and then {shared} a \
         second from the {NODES} nodes together."
    );
    Ok(())
}
