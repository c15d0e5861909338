//! Datagrams that do not arrive as one ordinary frame.

use anyhow::Result;
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Family, Pair, UdpSink};

use crate::common::PORT;
use crate::scene::Scene;

in_every_mode!(a_fragmented_datagram_is_judged_once, jumbo_frames_are_limited);

fn a_fragmented_datagram_is_judged_once(mode: Mode) -> Result<()> {
    limits_large_datagrams(Scene::new(mode, "--rate 10/hour")?, 4000)
}

/// In native mode these frames span several buffers.
fn jumbo_frames_are_limited(mode: Mode) -> Result<()> {
    let pair = Pair::new()?;
    pair.client.ip("link set client0 mtu 9000")?;
    pair.server.ip("link set server0 mtu 9000")?;
    limits_large_datagrams(Scene::on(pair, mode, "--rate 10/hour")?, 8900)
}

fn limits_large_datagrams(mut scene: Scene, size: usize) -> Result<()> {
    let Pair { client, server, link } = &scene.pair;
    let mut other_port = UdpSink::bind(server, PORT + 1)?;
    for family in Family::BOTH {
        for port in [PORT, PORT + 1] {
            client.send_udp(link.client_ip(family, 0), link.server(family, port), 15, size)?;
        }
    }
    assert_eq!(other_port.wait_for(30)?, 30);
    scene.assert_totals(20, 10)
}
