//! `cargo xtask demo`: two clients, one server, and the agent between them.

use std::net::UdpSocket;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use limiter_testbed::{Agent, Family, Pair, Signal, UdpSink};

use super::Options;

const PORT: u16 = 8080;
const RATE: u64 = 10;
const SECONDS: u64 = 5;
const POLITE_RATE: u32 = 5;
const ABUSIVE_RATE: u32 = 1000;

pub fn run(binary: &Path, options: &Options) -> Result<()> {
    let Pair { client, server, link } = Pair::new()?;
    let [polite, abuser] = [0, 1].map(|number| link.client_ip(Family::V4, number));
    let target = link.server(Family::V4, PORT);
    let mut sink = UdpSink::bind(&server, PORT)?;
    println!("Made a client and a server namespace. In the server's:\n");

    let args = options.add_to(format!("--iface {} --port {PORT} --rate {RATE}", link.server_iface));
    println!("$ limiter-agent {args}");
    let agent = Agent::start(binary, &server, &args)?;
    println!("{}", agent.log()?);

    println!("{polite} is polite and {abuser} is an abuser. Both send UDP to {target}.\n");
    println!("second   polite: sent  arrived   abuser: sent  arrived");
    let (polite_socket, abusive_socket) =
        client.run(|| Ok((UdpSocket::bind((polite, 0))?, UdpSocket::bind((abuser, 0))?)))?;
    let started = Instant::now();
    let mut due = started;
    let mut so_far = (0, 0);
    for second in 1..=SECONDS {
        for tick in 0..ABUSIVE_RATE {
            abusive_socket.send_to(b"more", target)?;
            if tick % (ABUSIVE_RATE / POLITE_RATE) == 0 {
                polite_socket.send_to(b"please", target)?;
            }
            due += Duration::from_secs(1) / ABUSIVE_RATE;
            sleep(due.saturating_duration_since(Instant::now()));
        }
        let totals = (sink.count_from(polite)?, sink.count_from(abuser)?);
        let (polite, abusive) = (totals.0 - so_far.0, totals.1 - so_far.1);
        println!("{second:>6} {POLITE_RATE:>14} {polite:>8} {ABUSIVE_RATE:>14} {abusive:>8}");
        so_far = totals;
    }
    let allowed = RATE + (RATE as f64 * started.elapsed().as_secs_f64()) as u64;

    println!("\nThe agent's totals on exit:\n{}", agent.stop(Signal::SIGINT)?.success()?);
    let (polite, abusive) = so_far;
    ensure!(polite == SECONDS * u64::from(POLITE_RATE), "the polite client lost packets");
    ensure!(abusive <= allowed, "the abuser got {abusive} packets through; the limit is {allowed}");
    println!(
        "The polite client lost nothing. The abuser got {abusive} of {} packets through: \
         a burst of {RATE}, then {RATE} a second.",
        SECONDS * u64::from(ABUSIVE_RATE)
    );
    Ok(())
}
