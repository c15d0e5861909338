//! A port that the host publishes for a container.

use anyhow::Result;
use limiter_testbed::Family::V4;
use limiter_testbed::xdp::Mode;
use limiter_testbed::{Link, Namespace, UdpSink};

use crate::common::PORT;
use crate::scene::Scene;

in_every_mode!(a_rule_names_the_port_before_dnat);

fn a_rule_names_the_port_before_dnat(mode: Mode) -> Result<()> {
    let mut scene = Scene::new(mode, "--rate 10/hour")?;
    let (host, container) = (&scene.pair.server, Namespace::new()?);
    let inside = Link::connect(host, &container, 1)?.server(V4, 80);
    host.sysctl("net/ipv4/ip_forward", "1")?;
    let ruleset = format!(
        "add table ip nat
         add chain ip nat published {{ type nat hook prerouting priority dstnat; }}
         add rule ip nat published udp dport {PORT} dnat to {inside}\n"
    );
    host.nft(&ruleset)?;

    scene.sink = UdpSink::bind(&container, 80)?;
    scene.send(V4, 0, 25)?;
    scene.send(V4, 1, 7)?;
    scene.assert_totals(10 + 7, 15)
}
