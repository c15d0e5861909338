//! Badly behaved clients of the metrics port.

use std::io::{Read, Write};

use anyhow::Result;
use limiter_testbed::Agent;

use crate::{ONE_RULE, start};

const ADDRESS: std::net::SocketAddr = Agent::DEFAULT_METRICS;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_scrape_is_answered_while_a_slow_client_is_still_talking() -> Result<()> {
    let (pair, agent) = start(ONE_RULE)?;
    let mut slow = pair.server.connect(ADDRESS.ip(), ADDRESS)?;
    slow.write_all(b"GET /hea")?;
    assert_eq!(agent.metric("limiter_reload_ok")?, 1);
    // Had the scrape waited for this client to be cut off, it would get no answer now.
    slow.write_all(b"lthz HTTP/1.0\r\n\r\n")?;
    let mut answer = String::new();
    slow.read_to_string(&mut answer)?;
    assert!(answer.starts_with("HTTP/1.0 200"), "{answer}");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn hundreds_of_idle_clients_keep_no_scrape_out() -> Result<()> {
    let (pair, agent) = start(ONE_RULE)?;
    let idle = (0..400).map(|_| pair.server.connect(ADDRESS.ip(), ADDRESS));
    let mut idle = idle.collect::<Result<Vec<_>>>()?;
    assert_eq!(agent.metric("limiter_reload_ok")?, 1);
    assert_eq!(idle[0].read(&mut [0])?, 0, "the oldest is closed");
    let newest = &mut idle[399];
    newest.write_all(b"GET /healthz HTTP/1.0\r\n\r\n")?;
    assert_eq!(newest.read(&mut [0])?, 1, "the scrape did not wait for the newest to time out");
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_oversized_request_is_refused() -> Result<()> {
    let (pair, agent) = start(ONE_RULE)?;
    let mut client = pair.server.connect(ADDRESS.ip(), ADDRESS)?;
    client.write_all(format!("GET /metrics HTTP/1.1\r\nX: {}", "x".repeat(20_000)).as_bytes())?;
    assert_eq!(agent.metric("limiter_reload_ok")?, 1);
    let mut status = [0; 12];
    client.read_exact(&mut status)?;
    assert_eq!(&status, b"HTTP/1.1 431");
    Ok(())
}
