//! The ports that this network namespace uses now, from `/proc`.

use std::{collections::BTreeSet, fs, ops::RangeInclusive};

use limiter_policy::{HostPorts, Protocol};

/// Linux's default, for when `/proc` cannot be read.
const USUAL_EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=60999;

pub fn host_ports() -> HostPorts {
    HostPorts { listening: listening_ports(Protocol::Tcp), ephemeral: ephemeral_ports() }
}

/// The ports on which this host has a server.
pub fn listening_ports(protocol: Protocol) -> BTreeSet<u16> {
    // The state of a server's socket: TCP_LISTEN, or TCP_CLOSE for UDP that is not connected.
    let (table, listening) = match protocol {
        Protocol::Tcp => ("tcp", "0A"),
        Protocol::Udp => ("udp", "07"),
        Protocol::Icmp => return BTreeSet::new(),
    };
    let tables = ["", "6"]
        .map(|family| fs::read_to_string(format!("/proc/net/{table}{family}")).unwrap_or_default());
    let ports = tables.iter().flat_map(|table| table.lines()).filter_map(|line| {
        let mut fields = line.split_whitespace();
        let (local, state) = (fields.nth(1)?, fields.nth(1)?);
        u16::from_str_radix(local.rsplit(':').next()?, 16).ok().filter(|_| state == listening)
    });
    ports.collect()
}

fn ephemeral_ports() -> RangeInclusive<u16> {
    let text = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut ends = text.split_whitespace().flat_map(str::parse);
    ends.next().zip(ends.next()).map_or(USUAL_EPHEMERAL_PORTS, |(first, last)| first..=last)
}
