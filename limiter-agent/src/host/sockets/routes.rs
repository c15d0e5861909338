//! Addresses and routes, as `ip address` and `ip route get` give them.

use std::{io, net::IpAddr};

use bytemuck::bytes_of;
use ipnet::IpNet;

use crate::host::netlink::{Netlink, attribute, find, read};

/// The lengths of an `ifaddrmsg` and an `rtmsg`.
const ADDRESS_HEADER: usize = 8;
const ROUTE_HEADER: usize = 12;
const WHOLE_ROUTE: u32 = 0x2000;

pub fn parse_address(bytes: &[u8]) -> Option<IpAddr> {
    read::<[u8; 16]>(bytes, 0).map(IpAddr::from).or(read::<[u8; 4]>(bytes, 0).map(IpAddr::from))
}

/// Such an address has a route on every interface.
pub fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

/// Each with its subnet's length, and its interface's index.
pub fn own_addresses() -> io::Result<Vec<(IpNet, u32)>> {
    addresses(&Netlink::route()?, &[])
}

/// The same, in the namespace that an attribute names.
pub(super) fn addresses(netlink: &Netlink, namespace: &[u8]) -> io::Result<Vec<(IpNet, u32)>> {
    let parse = |message: &[u8]| {
        let attributes = message.get(ADDRESS_HEADER..)?;
        let bytes =
            find(attributes, &[libc::IFA_LOCAL]).or(find(attributes, &[libc::IFA_ADDRESS]))?;
        Some((IpNet::new(parse_address(bytes)?, message[1]).ok()?, read(message, 4)?))
    };
    let (mut found, body) = (Vec::new(), [&[0; ADDRESS_HEADER], namespace].concat());
    netlink.dump(libc::RTM_GETADDR, &body, |message| found.extend(parse(message)))?;
    Ok(found)
}

pub struct Route {
    /// Of its prefix: zero for a default route.
    pub length: u8,
    pub interface: u32,
    pub gateway: Option<IpAddr>,
}

impl Route {
    /// The one that a packet would take, among those `through` an interface if that is given.
    pub fn to(address: IpAddr, through: Option<u32>) -> Option<Self> {
        let (family, octets) = match address {
            IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
            IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
        };
        let header = [family as u8, 8 * octets.len() as u8, 0, 0, 0, 0, 0, 0];
        let through =
            through.map_or(Vec::new(), |index| attribute(libc::RTA_OIF, bytes_of(&index)));
        let netlink = Netlink::route().ok()?;
        let ask = |flags: u32| {
            let body = [&header, bytes_of(&flags), &attribute(libc::RTA_DST, &octets), &through];
            netlink.ask(libc::RTM_GETROUTE, 0, &body.concat()).ok()
        };
        // The table's entry has the length, and may have several next hops.
        let (entry, chosen) = (ask(WHOLE_ROUTE)?, ask(0)?);
        let attributes = chosen.get(ROUTE_HEADER..)?;
        Some(Self {
            length: *entry.get(1)?,
            interface: read(find(attributes, &[libc::RTA_OIF])?, 0)?,
            gateway: find(attributes, &[libc::RTA_GATEWAY]).and_then(parse_address),
        })
    }
}
