//! What every device must pass.

use std::fs;

use anyhow::{Context, Result};
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Agent, Family, Pair, UdpSink, wait_until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_limiter-agent");
pub const RULE: &str = "--port 8080 --rate 10/hour --max-keys 1024";
const PORT: u16 = 8080;

/// Asserts that auto mode takes `mode` on the pair's link, and limits datagrams of `size` bytes.
pub fn assert_limits(pair: &Pair, mode: Mode, size: usize) -> Result<()> {
    let Pair { client, server, link } = pair;
    let iface = &link.server_iface;
    let mut limited = UdpSink::bind(server, PORT)?;
    let mut other_port = UdpSink::bind(server, PORT + 1)?;
    let agent = Agent::start(BINARY, server, &format!("--iface {iface} {RULE}"))?;
    assert_eq!(agent.metric(&format!(r#"limiter_attached{{iface="{iface}",mode="{mode}"}}"#))?, 1);

    for family in Family::BOTH {
        for port in [PORT, PORT + 1] {
            client.send_udp(link.client_ip(family, 0), link.server(family, port), 15, size)?;
        }
    }
    assert_eq!(other_port.wait_for(30)?, 30);
    let verdicts =
        || anyhow::Ok((agent.packets("default", "passed")?, agent.packets("default", "dropped")?));
    wait_until("30 verdicts", || Ok(limited.count()? + verdicts()?.1 >= 30))?;
    assert_eq!((verdicts()?, limited.count()?), ((20, 10), 20));
    Ok(())
}

/// The running kernel's major and minor version.
pub fn kernel() -> Result<(u32, u32)> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let mut numbers = release.split('.').map_while(|number| number.parse().ok());
    numbers.next().zip(numbers.next()).with_context(|| format!("cannot read the release {release}"))
}
