//! `cargo xtask demo --challenge`: a forged SYN flood, and a real client whose address it uses too.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use limiter_testbed::{
    Agent, Family::V4, Listener, PacketSender, Pair, Signal, frames, wait_until,
};

use super::Options;

const PORT: u16 = 8080;
const FORGED: u32 = 20_000;
/// Every so many forged SYNs, one names the real client.
const SPACING: u32 = 100;
const TRIES: u32 = 5;

pub fn run(binary: &Path, options: &Options) -> Result<()> {
    println!(
        "{FORGED} forged SYNs arrive, some in a real client's name. Then it tries {TRIES} times."
    );
    under_flood(binary, options, "")?;
    let (forged, connected) = under_flood(binary, options, " --challenge always")?;
    ensure!((forged, connected) == (0, TRIES), "the challenge did not keep the forgers out");
    println!("\nWith the challenge, no forged SYN got in, and the real client kept its tokens.");
    Ok(())
}

/// How many forged SYNs reached the server, and how often the client connected.
fn under_flood(binary: &Path, options: &Options, challenge: &str) -> Result<(u64, u32)> {
    let Pair { client, server, link } = Pair::new()?;
    client.offload("client0", "gro on")?;
    let (real, target) = (link.client_ip(V4, 0), link.server(V4, PORT));
    let listener = Listener::bind(&server, PORT)?;
    let args = options.add_to(format!(
        "--iface server0 --port {PORT} --unit connections --rate 10/min{challenge}"
    ));
    println!("\n$ limiter-agent {args}");
    let agent = Agent::start(binary, &server, &args)?;

    let syn = |number: u32| {
        let source = if number.is_multiple_of(SPACING) {
            real
        } else {
            Ipv4Addr::from_bits(11 << 24 | number).into()
        };
        frames::linux_syn(SocketAddr::new(source, 1024 + number as u16), target)
    };
    PacketSender::open(&client, "client0")?.send(&(0..FORGED).map(syn).collect::<Vec<_>>())?;
    wait_until("the flood to be judged", || Ok(agent.judged()? >= FORGED.into()))?;
    let (forged, buckets) = (agent.packets("default", "passed")?, agent.metric("limiter_keys")?);

    let mut connected = 0;
    for _ in 0..TRIES {
        let socket = client.tcp_socket(real)?;
        if socket.connect_timeout(&target.into(), Duration::from_millis(500)).is_ok() {
            listener.accept(socket.into())?.exchange(100_000)?;
            connected += 1;
        }
    }
    println!("{forged} forged SYNs reached the server, and made {buckets} buckets.");
    println!("The real client connected {connected} times of {TRIES}.");
    print!("The agent's totals: {}", agent.stop(Signal::SIGINT)?.success()?);
    Ok((forged, connected))
}
