//! `cargo xtask demo --dns`: `dig`, from the same /24 as an abuser.

use std::net::UdpSocket;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use limiter_testbed::{Agent, DnsServer, Family::V4, Pair, Signal, wait_until};

use super::Options;

const QUERIES: usize = 20;
/// For the address of `example.test`.
const QUERY: &[u8] = b"\0\0\x01\0\0\x01\0\0\0\0\0\0\x07example\x04test\0\0\x01\0\x01";
/// With a pause of a millisecond between them, this bounds the abuser's flood.
const MOST_ABUSIVE: u32 = 60_000;

pub fn run(binary: &Path, options: &Options) -> Result<()> {
    println!("An abuser floods a DNS server, while its neighbour runs `dig` {QUERIES} times.");
    answers(binary, options, "drop")?;
    ensure!(answers(binary, options, "truncate")? == QUERIES, "the neighbour lost answers");
    println!("\nWith `truncate`, the neighbour asked again over TCP, and lost nothing.");
    Ok(())
}

fn answers(binary: &Path, options: &Options, action: &str) -> Result<usize> {
    let Pair { client, server, link } = Pair::new()?;
    client.offload("client0", "gro on")?;
    let _dns = DnsServer::start(&server)?;
    let rule = "--port 53 --proto udp --rate 200 --ipv4-prefix 24 --reply-rate 10000";
    let args = options.add_to(format!("--iface server0 {rule} --action {action}"));
    println!("\n$ limiter-agent {args}");
    let agent = Agent::start(binary, &server, &args)?;

    let abuser = client.run(|| Ok(UdpSocket::bind((link.client_ip(V4, 1), 0))?))?;
    let dig =
        |_| DnsServer::answers(&client, link.client_ip(V4, 0), link.server_ip(V4), "+timeout=1");
    let answered = thread::scope(|scope| {
        let digging = scope.spawn(|| {
            wait_until("the bucket to empty", || Ok(agent.judged()? > 500))?;
            (0..QUERIES).map(dig).collect::<Result<Vec<_>>>()
        });
        for _ in (0..MOST_ABUSIVE).take_while(|_| !digging.is_finished()) {
            abuser.send_to(QUERY, link.server(V4, 53))?;
            thread::sleep(Duration::from_millis(1));
        }
        digging.join().expect("no panic")
    })?;
    let answered = answered.into_iter().filter(|&is_answered| is_answered).count();
    println!("The neighbour got {answered} answers of {QUERIES}.");
    print!("The agent's totals: {}", agent.stop(Signal::SIGINT)?.success()?);
    Ok(answered)
}
