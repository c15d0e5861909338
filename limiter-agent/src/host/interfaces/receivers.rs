//! The Ethernet addresses whose frames this host takes from an interface, for itself or to pass them on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use netlink_packet_core::{Emitable, parse_u32};
use netlink_packet_route::{
    AddressFamily,
    RouteNetlinkMessage::GetNeighbour,
    neighbour::{NeighbourHeader, NeighbourMessage, NeighbourState},
};

use super::{
    details::{Details, Devices},
    interface::{Framing, Interface},
};
use crate::host::netlink::{Netlink, find};

/// The libc crate has it only for glibc.
const NDA_MASTER: u16 = 9;

type Mac = [u8; 6];

/// What these do with a frame shows in the devices' addresses and the forwarding database.
const KNOWN_MASTERS: [&str; 4] = ["bridge", "bond", "team", "vrf"];

/// A line of `bridge fdb show`.
struct Forwarding {
    mac: Mac,
    device: u32,
    /// `None` for a further address of the device itself, as of a macvlan in another namespace.
    bridge: Option<u32>,
    /// The bridge delivers it to this host.
    is_local: bool,
}

/// By index. An interface is left out if it has no such addresses, or may take any frame, as a port of Open vSwitch may.
pub fn receivers(interfaces: &[Interface]) -> Result<BTreeMap<u32, BTreeSet<Mac>>> {
    let devices = Devices::read()?;
    let database = forwarding_database().context("cannot list the bridges' addresses")?;
    let of_interface = |interface: &Interface| {
        let own = devices.get(interface.index).filter(|own| !own.is_loopback())?;
        let stack = [vec![own], devices.above(own.index)].concat();
        let is_known = |device: &&Details| {
            device
                .master
                .and_then(|it| devices.get(it))
                .is_none_or(|it| it.is_one_of(&KNOWN_MASTERS))
        };
        let is_in_stack = |index| stack.iter().any(|device| device.index == index);
        let is_taken = |it: &&Forwarding| match it.bridge {
            // A bridge does not send a frame back to where it came from.
            Some(bridge) => is_in_stack(bridge) && (it.is_local || !is_in_stack(it.device)),
            None => is_in_stack(it.device) && it.is_local,
        };
        let further = database.iter().filter(is_taken).map(|it| it.mac);
        let macs = stack.iter().map(|device| device.mac).chain(further);
        stack.iter().all(is_known).then(|| (own.index, macs.collect()))
    };
    Ok(interfaces
        .iter()
        .filter(|it| it.framing == Framing::Ethernet)
        .filter_map(of_interface)
        .collect())
}

fn forwarding_database() -> std::io::Result<Vec<Forwarding>> {
    let parse = |message: &[u8]| {
        let header = NeighbourHeader::parse(message).ok()?;
        let rest = &message[header.buffer_len()..];
        let mac: Mac = find(rest, &[libc::NDA_LLADDR])?.try_into().ok()?;
        let is_group = mac[0] & 1 != 0;
        (!is_group).then(|| Forwarding {
            mac,
            device: header.ifindex,
            bridge: find(rest, &[NDA_MASTER]).and_then(|it| parse_u32(it).ok()),
            is_local: header.state == NeighbourState::Permanent,
        })
    };
    let (mut entries, mut request) = (Vec::new(), NeighbourMessage::default());
    request.header.family = AddressFamily::Bridge;
    Netlink::route()?.dump(&GetNeighbour(request), |message| entries.extend(parse(message)))?;
    Ok(entries)
}
