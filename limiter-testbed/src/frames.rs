//! Ethernet frames from the client to the server of any [`Link`](crate::Link).
//!
//! The builders panic when the two addresses differ in family, or the payload cannot fit a packet.

use std::net::{IpAddr, SocketAddr};

use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};

pub const CLIENT_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const SERVER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

const HOP_LIMIT: u8 = 64;
const WINDOW: u16 = 64240;

pub fn udp(from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Vec<u8> {
    let builder = ip(from.ip(), to.ip()).udp(from.port(), to.port());
    let mut frame = Vec::with_capacity(builder.size(payload.len()));
    builder.write(&mut frame, payload).expect("the payload fits a datagram");
    frame
}

/// The segment that opens a connection.
pub fn tcp_syn(from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    let mut frame = Vec::new();
    let builder = ip(from.ip(), to.ip()).tcp(from.port(), to.port(), 0, WINDOW).syn();
    builder.write(&mut frame, &[]).expect("an empty segment fits a packet");
    frame
}

/// A segment from the middle of a connection.
pub fn tcp(from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    let builder = ip(from.ip(), to.ip()).tcp(from.port(), to.port(), 1, WINDOW).ack(1);
    builder.write(&mut frame, payload).expect("the payload fits a segment");
    frame
}

fn ip(from: IpAddr, to: IpAddr) -> PacketBuilderStep<IpHeaders> {
    let ethernet = PacketBuilder::ethernet2(CLIENT_MAC, SERVER_MAC);
    match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), HOP_LIMIT),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), HOP_LIMIT),
        _ => panic!("{from} and {to} differ in family"),
    }
}

/// As `ip` spells it.
pub fn mac_text(mac: [u8; 6]) -> String {
    mac.map(|byte| format!("{byte:02x}")).join(":")
}
