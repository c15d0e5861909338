//! Addresses and routes, as `ip address` and `ip route get` give them.

use std::{io, net::IpAddr};

use ipnet::IpNet;
use limiter_common::open::NamespaceId;
use netlink_packet_core::{Emitable, parse_ip, parse_u32};
use netlink_packet_route::{
    AddressFamily,
    RouteNetlinkMessage::{GetAddress, GetRoute},
    address::{AddressAttribute, AddressHeader, AddressMessage},
    route::{RouteAttribute, RouteFlags, RouteHeader, RouteMessage},
};

use crate::host::netlink::{Netlink, find};

/// Such an address has a route on every interface.
pub fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

/// This host's addresses, each with its subnet's length and its interface's index.
pub fn own_addresses() -> io::Result<Vec<(IpNet, u32)>> {
    addresses(&Netlink::route()?, None)
}

/// The addresses of another `namespace`, or of this one for `None`.
pub(super) fn addresses(
    netlink: &Netlink,
    namespace: Option<NamespaceId>,
) -> io::Result<Vec<(IpNet, u32)>> {
    let parse = |message: &[u8]| {
        let header = AddressHeader::parse(message).ok()?;
        let rest = &message[header.buffer_len()..];
        // On a point-to-point link, IFA_ADDRESS is the peer's.
        let address = find(rest, &[libc::IFA_LOCAL]).or(find(rest, &[libc::IFA_ADDRESS]))?;
        Some((IpNet::new(parse_ip(address).ok()?, header.prefix_len).ok()?, header.index))
    };
    let (mut found, mut request) = (Vec::new(), AddressMessage::default());
    request.attributes.extend(namespace.map(|id| AddressAttribute::TargetNetNsId(id.0)));
    netlink.dump(&GetAddress(request), |message| found.extend(parse(message)))?;
    Ok(found)
}

pub struct Route {
    /// The length of its prefix: zero for a default route.
    pub length: u8,
    pub interface: u32,
    pub gateway: Option<IpAddr>,
}

impl Route {
    /// The route that a packet to `address` would take. With `through`, only that interface's count.
    pub fn to(address: IpAddr, through: Option<u32>) -> Option<Self> {
        let mut request = RouteMessage::default();
        (request.header.address_family, request.header.destination_prefix_length) = match address {
            IpAddr::V4(_) => (AddressFamily::Inet, 32),
            IpAddr::V6(_) => (AddressFamily::Inet6, 128),
        };
        request.attributes.push(RouteAttribute::Destination(address.into()));
        request.attributes.extend(through.map(RouteAttribute::Oif));
        let netlink = Netlink::route().ok()?;
        // The first reply has the next hop that the kernel chose. The second is the table's entry, which
        // has the prefix length, but may list several next hops.
        let chosen = netlink.ask(&GetRoute(request.clone()), 0).ok()?;
        request.header.flags = RouteFlags::FibMatch;
        let entry = RouteHeader::parse(&netlink.ask(&GetRoute(request), 0).ok()?).ok()?;
        let hop = chosen.get(entry.buffer_len()..)?;
        Some(Self {
            length: entry.destination_prefix_length,
            interface: parse_u32(find(hop, &[libc::RTA_OIF])?).ok()?,
            gateway: find(hop, &[libc::RTA_GATEWAY]).and_then(|it| parse_ip(it).ok()),
        })
    }
}
