//! Frames in which GRO has merged several datagrams. veth hands them over whole, as GRO would.

use std::net::UdpSocket;

use anyhow::Result;
use limiter_testbed::{Family, UdpSink, xdp::Mode};
use nix::sys::socket::{setsockopt, sockopt::UdpGsoSegment};

use crate::common::{Host, PORT};

in_modes!([generic Generic, tc Tc] a_merged_frame_has_the_length_of_its_packets);

fn a_merged_frame_has_the_length_of_its_packets(mode: Mode) -> Result<()> {
    let host = Host::new()?.in_mode(mode);
    // Generic mode is not told the size of the packets, and takes them to fill the MTU.
    let (passing, lengths) =
        if mode == Mode::Tc { (100, "129-65535") } else { (1472, "1501-65535") };
    let _agent = host.start(&format!("--port {PORT} --length {lengths} --block"))?;
    let (mut sink, link) = (UdpSink::bind(&host.pair.server, PORT)?, &host.pair.link);
    let socket =
        host.pair.client.run(|| Ok(UdpSocket::bind((link.client_ip(Family::V4, 0), 0))?))?;
    for size in (mode == Mode::Tc).then_some(passing + 1).into_iter().chain([passing]) {
        setsockopt(&socket, UdpGsoSegment, &size)?;
        socket.send_to(&vec![0; 20 * size as usize], link.server(Family::V4, PORT))?;
    }
    assert_eq!(sink.wait_for(20)?, 20);
    Ok(())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_initial_cannot_hide_in_a_merged_frame() -> Result<()> {
    let host = Host::new()?.in_mode(Mode::Tc);
    let agent = host.start("--port 443 --unit connections --rate 1/hour")?;
    let (mut server, link) = (UdpSink::bind(&host.pair.server, 443)?, &host.pair.link);
    let mut frame = vec![0x40; 20 * 1200];
    for datagram in [7, 8] {
        frame[datagram * 1200..][..5].copy_from_slice(&[0xc0, 0, 0, 0, 1]);
    }
    for port in [1000, 1000, 1001] {
        let socket =
            host.pair.client.run(|| Ok(UdpSocket::bind((link.client_ip(Family::V4, 0), port))?))?;
        setsockopt(&socket, UdpGsoSegment, &1200)?;
        socket.send_to(&frame, link.server(Family::V4, 443))?;
    }
    assert_eq!(
        [
            server.wait_for(40)?,
            agent.packets("default", "passed")?,
            agent.packets("default", "dropped")?
        ],
        [40, 1, 1]
    );
    Ok(())
}
