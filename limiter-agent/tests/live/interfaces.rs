//! Interfaces whose drivers have no XDP. Those that need a fuller kernel are in `tests/devices`.

use anyhow::Result;
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Agent, Family, Link, Namespace, Pair, Tap, UdpSink, frames};

use crate::common::{BINARY, PORT};
use crate::scene::{Scene, attached};

in_modes!([generic Generic, tc Tc] tun_is_limited, a_bridge_is_limited, loopback_is_limited);

/// Makes `tun0`, which receives the IP packets that are sent to the result.
pub fn tun(namespace: &Namespace) -> Result<Tap> {
    let device = Tap::without_ethernet(namespace, "tun0")?;
    namespace.ip("link set tun0 up")?;
    Ok(device)
}

fn tun_is_limited(mode: Mode) -> Result<()> {
    const ETHERNET_HEADER: usize = 14;
    let pair = Pair::new()?;
    let device = tun(&pair.server)?;
    limits(pair, "tun0", mode, |Pair { link, .. }, family, port| {
        let from = (link.client_ip(family, 0), 1000).into();
        let frame = frames::udp(from, link.server(family, port), b"hello");
        device.deliver(&frame[ETHERNET_HEADER..])
    })
}

fn a_bridge_is_limited(mode: Mode) -> Result<()> {
    let Pair { client, server, .. } = Pair::new()?;
    server.ip("link add bridge0 type bridge\nlink set server0 master bridge0")?;
    let link = Link::over(&client, "client0", &server, "bridge0", 1)?;
    limits(Pair { client, server, link }, "bridge0", mode, |pair, family, port| {
        pair.send_udp(family, 0, port, 1)
    })
}

fn loopback_is_limited(mode: Mode) -> Result<()> {
    limits(Pair::new()?, "lo", mode, |pair, family, port| {
        let own_address = pair.link.server(family, port);
        pair.server.send_udp(own_address.ip(), own_address, 1, 32)
    })
}

/// `send` makes one datagram for a port arrive on `iface`.
fn limits(
    pair: Pair,
    iface: &str,
    mode: Mode,
    send: impl Fn(&Pair, Family, u16) -> Result<()>,
) -> Result<()> {
    let sink = UdpSink::bind(&pair.server, PORT)?;
    let mut other_port = UdpSink::bind(&pair.server, PORT + 1)?;
    let args = format!("--iface {iface} --mode {mode} --port {PORT} --rate 10/hour");
    let agent = Agent::start(BINARY, &pair.server, &args)?;
    assert_eq!(attached(&pair.server, iface)?, [mode]);
    for family in Family::BOTH {
        for port in [PORT, PORT + 1] {
            (0..25).try_for_each(|_| send(&pair, family, port))?;
        }
    }
    assert_eq!(other_port.wait_for(50)?, 50);
    Scene { pair, agent, sink }.assert_totals(20, 30)
}
